/* What a target can reach by the paths that it names, and a parsing helper once a hostile file has taken it
 * over. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "binary/debug_access.h"
#include "binary/modules.h"
#include "binary/parse_helper.h"
#include "support.h"

static int make_directory(char *template)
{
    int directory = mkdtemp(template) ? open(template, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (directory < 0)
        abort();
    return directory;
}

static void make_elf(int root, const char *path, uint16_t type)
{
    Elf64_Ehdr header = {.e_ident = ELFMAG, .e_type = type};
    int fd = openat(root, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_true(file_write_all(fd, &header, sizeof(header)));
    assert_int_equal(fchmodat(root, path, 0644, 0), 0);
    close(fd);
}

static bool is_granted(int fd)
{
    file_close(fd);
    return fd >= 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

TEST(the_helper_gets_only_debug_files_where_they_are_kept)
{
    static const char *const directories[] = {"app", "app/.debug", "app/data",     "other",
                                              "usr", "usr/lib",    "usr/lib/debug"};
    static const char *const granted[] = {"/app/server.debug", "/app/.debug/server.debug",
                                          "/usr/lib/debug/server.debug"};
    static const char *const elsewhere[] = {"/other/program", "/app/data/program", "/usr/lib/debugger"};
    char top[] = "/tmp/heapwarden-test-XXXXXX";
    int root = make_directory(top);
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        assert_int_equal(mkdirat(root, directories[i], 0755), 0);
    make_elf(root, "app/server", ET_DYN);
    make_elf(root, "app/core", ET_CORE);
    struct debug_access access = {openat(root, "app/server", O_RDONLY | O_CLOEXEC), "/app/server", root,
                                  NULL};

    for (size_t i = 0; i < COUNT_OF(granted); i++) {
        make_elf(root, granted[i] + 1, ET_DYN);
        assert_true(is_granted(debug_access_open_in_root(&access, granted[i])));
    }
    for (size_t i = 0; i < COUNT_OF(elsewhere); i++) {
        make_elf(root, elsewhere[i] + 1, ET_DYN);
        assert_false(is_granted(debug_access_open_in_root(&access, elsewhere[i])));
    }
    assert_false(is_granted(debug_access_open_in_root(&access, "/app/core")));
    assert_false(is_granted(debug_access_open_in_root(&access, "/app/../other/program")));
    assert_false(is_granted(debug_access_open_in_root(&access, "/usr/lib/debug/../../../other/program")));

    char *outside = must_format("%s/other/program", top), *given = must_format("%s/app", top);
    assert_false(is_granted(debug_access_open_on_host(&access, outside)));
    access.given_directories = &(string_vec){.items = &given, .count = 1};
    assert_true(is_granted(debug_access_open_on_host(&access, "given/server.debug")));
    assert_false(is_granted(debug_access_open_on_host(&access, "given/core")));
    assert_false(is_granted(debug_access_open_on_host(&access, "given/../other/program")));

    free(outside);
    free(given);
    close(access.module_fd);
    close(root);
    assert_int_equal(nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

TEST(a_dead_processs_file_is_not_looked_for_behind_a_link)
{
    char top[] = "/tmp/heapwarden-test-XXXXXX";
    int root = make_directory(top);
    struct catalog *catalog = catalog_new();
    struct modules modules;
    modules_init(&modules, catalog, parser_open(PARSE_HERE, (struct probe_policy){0}));
    make_elf(root, "program", ET_DYN);
    assert_int_equal(symlinkat("program", root, "link"), 0);

    assert_null(modules_of_path(&modules, root, "/link", sizeof(Elf64_Ehdr)));
    assert_non_null(modules_of_path(&modules, root, "/program", sizeof(Elf64_Ehdr)));

    modules_free(&modules);
    catalog_free(catalog);
    close(root);
    assert_int_equal(nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static bool is_refused(int result)
{
    return result < 0 && errno == EPERM;
}

/* Returns the number of the first check that fails, or 0. */
static int try_calls_under_filter(int fd)
{
    struct stat status;
    if (fd < 0 || !parse_helper_restrict_system_calls())
        return 1;
    if (fcntl(fd, F_GETFD) < 0 || fstat(fd, &status))
        return 2;
    if (!is_refused(fcntl(fd, F_SETOWN, 0)) || !is_refused(fcntl(fd, F_SETFL, O_ASYNC)))
        return 3;
    if (!is_refused(open("/dev/null", O_RDONLY | O_CLOEXEC)) || !is_refused(stat("/dev/null", &status)))
        return 4;
    return 0;
}

TEST(the_helpers_filter_allows_one_fcntl_and_no_path)
{
    int status, fd = open("/dev/null", O_RDONLY | O_CLOEXEC), child = fork();
    if (!child)
        syscall(SYS_exit_group, try_calls_under_filter(fd));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close(fd);
}
