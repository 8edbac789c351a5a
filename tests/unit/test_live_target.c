#include <sys/mman.h>
#include <unistd.h>

#include "support.h"
#include "target/live.h"

/* A fault is what would make the page resident, and what a userfaultfd would be told of. */
static void assert_read_causes_no_fault(int flags, int fd)
{
    void *page = mmap(NULL, HW_PAGE, PROT_READ | PROT_WRITE, flags, fd, 0);
    assert_true(page != MAP_FAILED);
    struct target memory = live_target((uint32_t)getpid(), (uint32_t)getpid(), NULL);
    uint64_t word = 1;
    /* Only root can open the file behind a mapping that has no path. */
    if (target_read(&memory, (uint64_t)page, &word, sizeof(word)))
        assert_int_equal(word, 0);
    else
        assert_int_not_equal(geteuid(), 0);
    unsigned char is_resident;
    assert_int_equal(mincore(page, HW_PAGE, &is_resident), 0);
    assert_false(is_resident & 1);
    target_close(&memory);
    munmap(page, HW_PAGE);
}

TEST(an_absent_page_that_may_have_a_handler_is_read_without_a_fault)
{
    int fd = memfd_create("absent", MFD_CLOEXEC);
    assert_int_equal(ftruncate(fd, HW_PAGE), 0);
    assert_read_causes_no_fault(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    assert_read_causes_no_fault(MAP_SHARED | MAP_ANONYMOUS, -1);
    assert_read_causes_no_fault(MAP_SHARED, fd);
    assert_read_causes_no_fault(MAP_PRIVATE, fd);
    close(fd);
}
