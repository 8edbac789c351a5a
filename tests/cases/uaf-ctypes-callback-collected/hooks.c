#define KEEP __attribute__((noipa))
static int (*progress_hook)(int);
KEEP void set_progress_hook(int (*hook)(int))
{
    progress_hook = hook;
}
KEEP int notify_progress(int step)
{
    return progress_hook(step) + 1;
}
KEEP int run_solver(void)
{
    return notify_progress(1) + 1;
}
