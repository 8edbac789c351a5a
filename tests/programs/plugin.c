// Runs whatever the program wants inside a library constructor.
void in_constructor(void);

__attribute__((constructor)) static void construct(void)
{
    in_constructor();
}
