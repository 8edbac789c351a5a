// Deaths that other threads, a wrapped index or the processor explain, and some that only look so. `all` runs
// each in a child of its own, and prints its name and its process id.
#include <omp.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "common.h"

static std::atomic<int> parked;

// Stops the thread where it is, and lets the others know.
[[noreturn]] KEEP static void park()
{
    parked++;
    for (;;)
        pause();
}

static bool is_asleep(const char *task)
{
    char path[64], text[256] = "";
    snprintf(path, sizeof(path), "/proc/self/task/%s/syscall", task);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strncmp(text, "running", strlen("running")) != 0;
}

// Returns once so many threads have parked, and the first thread sleeps.
KEEP static void await_parked(int count)
{
    char first[16];
    snprintf(first, sizeof(first), "%d", getpid());
    while (parked < count || !is_asleep(first))
        usleep(1000);
}

static int *volatile setting;

KEEP static void close_settings()
{
    setting = nullptr;
    park();
}

KEEP static void poll_settings()
{
    await_parked(1);
    printf("%d\n", *setting);
}

KEEP static void check_settings()
{
    await_parked(1);
    abort();
}

KEEP static void fault_beside_exit()
{
    atexit(close_settings);
    std::thread(poll_settings).detach();
    exit(0);
}

KEEP static void abort_beside_exit()
{
    atexit(close_settings);
    std::thread(check_settings).detach();
    exit(0);
}

KEEP static void flush_log()
{
    *setting = 1;
}

KEEP static void fault_in_exit()
{
    atexit(flush_log);
    exit(0);
}

// A row that is moved leaves an empty one behind, and its thread gets no further.
struct Row {
    int *cells = new int(1);
    Row() = default;
    Row(Row &&other) noexcept : cells(other.cells)
    {
        *(int *volatile *)&other.cells = nullptr;
        if (cells)
            park();
    }
};

struct Table {
    std::vector<Row> rows = std::vector<Row>(1);
};

KEEP static void add_row(Table *table)
{
    table->rows.emplace_back();
}

KEEP static int first_cell(Table *table)
{
    return *table->rows[0].cells;
}

KEEP static void same_container()
{
    Table *table = new Table;
    std::thread([table] {
        await_parked(1);
        first_cell(table);
    }).detach();
    add_row(table);
}

KEEP static void read_own_table()
{
    Table own;
    own.rows[0].cells = nullptr;
    await_parked(2);
    first_cell(&own);
}

KEEP static void other_container()
{
    std::thread(park).detach();
    std::thread(read_own_table).detach();
    add_row(new Table);
}

KEEP static Row *make_job()
{
    Row *job = new Row;
    job->cells = nullptr;
    return job;
}

KEEP static int do_job(Row *job)
{
    return *job->cells;
}

// The first thread has the pointer in its registers too, and would count as working on it while it runs.
KEEP static void do_job_once_alone(Row *job)
{
    await_parked(0);
    printf("%d\n", do_job(job));
}

KEEP static void others_block()
{
    std::thread(do_job_once_alone, make_job()).join();
}

KEEP static void release(void *block)
{
    free(block);
}

KEEP static void freed_by_other()
{
    void *block = malloc(4000);
    setting = new int;
    std::thread(release, block).join();
    free(block);
}

KEEP static void sum_in_parallel(int *values)
{
    int sum = 0;
#pragma omp parallel num_threads(2) shared(sum)
    {
        if (omp_get_thread_num() == 0 || values)
            park();
        await_parked(3);
        sum += *values;
    }
}

KEEP static void sum_sound_batch()
{
    sum_in_parallel(new int(1));
}

// Two threads have started a region each, and the worker of one faults.
KEEP static void parallel_region()
{
    std::thread(sum_sound_batch).detach();
    sum_in_parallel(nullptr);
}

KEEP static float *make_matrix(size_t cells)
{
    return (float *)malloc(cells * sizeof(float));
}

template <typename Index> KEEP static float cell_at(const float *matrix, Index index)
{
    return matrix[index];
}

KEEP static void signed_index()
{
    float *matrix = make_matrix((1ULL << 31) + 4096);
    CHECK(matrix);
    cell_at<int>(matrix, INT32_MIN + 7);
}

KEEP static void unsigned_index()
{
    cell_at<unsigned>(make_matrix(100), UINT32_MAX);
}

// A stale pointer that lies 2^32 elements below a place in a mapping, but has nothing to do with that.
KEEP static void stale_beside_large()
{
    const size_t size = 6ULL << 30;
    char *area = (char *)mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(area != MAP_FAILED && munmap(area, 1 << 30) == 0);
    cell_at<long>((float *)area, 1);
}

KEEP static void trap()
{
#ifdef __x86_64__
    asm volatile("ud2");
#else
    asm volatile("udf #0");
#endif
}

// No x86-64 processor has both XOP and AVX-512, and few of arm64 have SME.
KEEP static void missing_extension()
{
#ifdef __x86_64__
    asm volatile("vprotb $1, %xmm0, %xmm0; kmovw %k1, %k2");
#else
    asm volatile(".inst 0xd503477f"); // smstart
#endif
}

static void all();

static const struct scenario scenarios[] = {
    SCENARIO(all),           SCENARIO(fault_beside_exit), SCENARIO(abort_beside_exit),
    SCENARIO(fault_in_exit), SCENARIO(same_container),    SCENARIO(other_container),
    SCENARIO(others_block),  SCENARIO(freed_by_other),    SCENARIO(parallel_region),
    SCENARIO(signed_index),  SCENARIO(unsigned_index),    SCENARIO(stale_beside_large),
    SCENARIO(trap),          SCENARIO(missing_extension), {}};

static void all()
{
    for (const struct scenario *scenario = scenarios + 1; scenario->name; scenario++) {
        pid_t child = fork();
        if (!child) {
            scenario->run();
            _exit(0);
        }
        waitpid(child, nullptr, 0);
        printf("%s %d\n", scenario->name, child);
        fflush(stdout);
    }
}

int main(int, char **argv)
{
    return run_scenario(scenarios, argv[1]);
}
