/* Prints a file's allocator, and then those of its exports that are neither in our tables nor known to be
 * harmless. */
#include <fcntl.h>
#include <stdio.h>

#include "base/text.h"
#include "binary/binary.h"
#include "binary/binary_open.h"

/* The table has these as calls that cannot be followed. */
static bool is_in_table(const char *name)
{
    return text_ends_with(name, "reallocarr") || text_ends_with(name, "_reload");
}

int main(int count, char **arguments)
{
    const char *problem = "give one file";
    struct binary *binary =
        count == 2 ? binary_open(open(arguments[1], O_RDONLY), (struct probe_policy){0}, &problem) : NULL;
    puts(!binary ? problem : binary->allocator ? binary->allocator->name : "no allocator");
    if (binary)
        vec_each(site, &binary->sites)
            if (site->site.role == HW_ROLE_UNSEEN && site->effect == UNSEEN_ANYTHING &&
                !is_in_table(site->name))
                puts(site->name);
    binary_close(binary);
    return 0;
}
