#include "arch/file_calls.h"

#include <sys/syscall.h>

#define ON_DESCRIPTOR(name) {#name, SYS_##name, 0, NO_ARGUMENT}
#define ON_PATH_AT(name) {#name, SYS_##name, 0, 1}
#define ON_PATH(name) {#name, SYS_##name, NO_ARGUMENT, 0}
/* close() is among these, because its descriptor has left the table by the time that it waits. */
#define ON_NO_FILE(name) {#name, SYS_##name, NO_ARGUMENT, NO_ARGUMENT}

/* clang-format off */
static const struct file_call calls[] = {
    ON_DESCRIPTOR(read), ON_DESCRIPTOR(readv), ON_DESCRIPTOR(pread64), ON_DESCRIPTOR(preadv),
    ON_DESCRIPTOR(preadv2), ON_DESCRIPTOR(write), ON_DESCRIPTOR(writev), ON_DESCRIPTOR(pwrite64),
    ON_DESCRIPTOR(pwritev), ON_DESCRIPTOR(pwritev2), ON_DESCRIPTOR(fsync), ON_DESCRIPTOR(fdatasync),
    ON_DESCRIPTOR(syncfs), ON_DESCRIPTOR(sync_file_range), ON_DESCRIPTOR(fallocate), ON_DESCRIPTOR(ftruncate),
    ON_DESCRIPTOR(fstat), ON_DESCRIPTOR(fstatfs), ON_DESCRIPTOR(getdents64), ON_DESCRIPTOR(ioctl),
    ON_DESCRIPTOR(lseek), ON_DESCRIPTOR(fcntl), ON_DESCRIPTOR(flock), ON_DESCRIPTOR(fchdir),
    ON_DESCRIPTOR(fchmod), ON_DESCRIPTOR(fchown), ON_DESCRIPTOR(fgetxattr), ON_DESCRIPTOR(fsetxattr),
    ON_DESCRIPTOR(flistxattr), ON_DESCRIPTOR(readahead), ON_DESCRIPTOR(fadvise64),
    ON_DESCRIPTOR(copy_file_range), ON_DESCRIPTOR(splice), ON_PATH_AT(openat), ON_PATH_AT(openat2),
    ON_PATH_AT(newfstatat), ON_PATH_AT(statx), ON_PATH_AT(faccessat), ON_PATH_AT(faccessat2),
    ON_PATH_AT(readlinkat), ON_PATH_AT(mkdirat), ON_PATH_AT(mknodat), ON_PATH_AT(unlinkat),
    ON_PATH_AT(renameat), ON_PATH_AT(renameat2), ON_PATH_AT(linkat), ON_PATH_AT(fchmodat),
    ON_PATH_AT(fchownat), ON_PATH_AT(utimensat), ON_PATH_AT(execveat), ON_PATH(execve), ON_PATH(chdir),
    ON_PATH(chroot), ON_PATH(statfs), ON_PATH(truncate), ON_PATH(getxattr), ON_PATH(lgetxattr),
    ON_PATH(setxattr), ON_PATH(lsetxattr), ON_PATH(listxattr), ON_PATH(llistxattr), ON_PATH(umount2),
    ON_NO_FILE(close), ON_NO_FILE(sync), ON_NO_FILE(msync), ON_NO_FILE(munmap), ON_NO_FILE(madvise),
    ON_NO_FILE(mlock), ON_NO_FILE(mount), ON_NO_FILE(clone), ON_NO_FILE(clone3), ON_NO_FILE(exit_group),
    ON_NO_FILE(io_getevents), ON_NO_FILE(io_submit), ON_NO_FILE(io_uring_enter), ON_NO_FILE(getrandom),
    ON_NO_FILE(msgrcv), ON_NO_FILE(msgsnd), ON_NO_FILE(semop), ON_NO_FILE(semtimedop),
    ON_NO_FILE(mq_timedreceive), ON_NO_FILE(mq_timedsend), ON_DESCRIPTOR(recvmmsg), ON_DESCRIPTOR(sendmmsg),
    {"mmap", SYS_mmap, 4, NO_ARGUMENT}, {"sendfile", SYS_sendfile, 1, NO_ARGUMENT},
#ifdef SYS_open /* arm64 has only the newer forms of these */
    ON_PATH(open), ON_PATH(creat), ON_PATH(stat), ON_PATH(lstat), ON_PATH(access), ON_PATH(readlink),
    ON_PATH(mkdir), ON_PATH(rmdir), ON_PATH(unlink), ON_PATH(rename), ON_PATH(link), ON_PATH(chmod),
    ON_PATH(chown), ON_PATH(lchown), ON_DESCRIPTOR(getdents), ON_NO_FILE(fork), ON_NO_FILE(vfork),
#endif
};
/* clang-format on */

const struct file_call *file_call_find(int32_t number)
{
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (calls[i].number == number)
            return &calls[i];
    return NULL;
}
