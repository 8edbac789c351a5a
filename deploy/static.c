/* Linked into `make static` only, which must load no library of the host's. */
#include <nss.h>
#include <stddef.h>

int without_tls(void);
void *without_dlopen(const char *path, int flags);

/* Stands for each function of GnuTLS, which libmicrohttpd refers to and the agent never asks for. */
int without_tls(void)
{
    return -1;
}

void *without_dlopen(const char *path, int flags)
{
    (void)path, (void)flags;
    return NULL;
}

/* The host's name services are libraries for its own libc. */
__attribute__((constructor)) static void read_accounts_from_files(void)
{
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
}
