// A correct program whose fork sleeps in the kernel for a second, as one does while a tool sets a uprobe.
// Here it waits until another thread has read of it from a userfaultfd.
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common.h"

static int events;

static void *read_late(void *unused)
{
    struct uffd_msg event;
    sleep(1);
    CHECK(read(events, &event, sizeof(event)) == sizeof(event) && event.event == UFFD_EVENT_FORK);
    return unused;
}

int main(void)
{
    pthread_t reader;
    void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_EVENT_FORK};
    struct uffdio_register range = {{(size_t)page, 4096}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    events = (int)syscall(SYS_userfaultfd, 0);
    CHECK(!ioctl(events, UFFDIO_API, &api) && !ioctl(events, UFFDIO_REGISTER, &range));
    CHECK(!pthread_create(&reader, NULL, read_late, NULL));
    if (!fork())
        _exit(0);
    return pthread_join(reader, NULL);
}
