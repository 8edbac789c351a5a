// A correct program with its own __cxa_guard_acquire, whose unwind tables give it a frame that it does not
// have.
__asm__(".text\n"
        ".globl __cxa_guard_acquire\n"
        ".type __cxa_guard_acquire, @function\n"
        "__cxa_guard_acquire:\n"
        ".cfi_startproc\n"
        ".cfi_def_cfa_offset 32\n"
        "xor %eax, %eax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size __cxa_guard_acquire, . - __cxa_guard_acquire\n");

int main(void)
{
    return 0;
}
