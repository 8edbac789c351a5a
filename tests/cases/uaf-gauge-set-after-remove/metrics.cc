#include <cstdio>
#include <semaphore.h>
#include <thread>
#define KEEP __attribute__((noipa))
struct Gauge {
    double value;
    long labels[5];
};
struct Request {
    long fields[6];
};
static Gauge *slots[2];
static sem_t looked_up, removed;
KEEP Gauge *RegisterGauge()
{
    return new Gauge();
}
KEEP void RetireSlot(int slot)
{
    delete slots[slot];
    slots[slot] = nullptr;
}
KEEP void StoreSample(Gauge *gauge, double value)
{
    gauge->value = value;
}
// Nothing keeps the gauge alive between the look-up and the store. The semaphores only fix the order.
KEEP void PublishUsage(int slot)
{
    Gauge *gauge = slots[slot];
    sem_post(&looked_up);
    sem_wait(&removed);
    StoreSample(gauge, 0.3);
}
KEEP Request *AcceptRequest()
{
    return new Request();
}
int main()
{
    puts("ready");
    fflush(stdout);
    getchar();
    for (Gauge *&slot : slots)
        slot = RegisterGauge();
    std::thread reporter(PublishUsage, 1);
    sem_wait(&looked_up);
    RetireSlot(0);
    RetireSlot(1);
    sem_post(&removed);
    reporter.join();
    for (int i = 0; i < 4; i++)
        AcceptRequest();
}
