/* A library with one parallel region, whose function has the name NAME. */
int NAME(void)
{
    int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads++;
    return threads;
}
