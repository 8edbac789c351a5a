// Native code that keeps, and overruns, the buffers of NumPy arrays.
static double *kept;

void keep(double *values)
{
    kept = values;
}

void fill(double *values, long count)
{
    for (long i = 0; i < count; i++)
        ((volatile double *)values)[i] = 1.5; // the stray write
}

void fill_kept(long count)
{
    fill(kept, count);
}
