#include <cstdio>
#include <memory>
#define KEEP __attribute__((noipa))
struct Sink {
    virtual void Emit(const char *text) = 0;
    virtual ~Sink()
    {
    }
};
struct ConsoleSink : Sink {
    KEEP void Emit(const char *text) override
    {
        fputs(text, stderr);
    }
    char prefix[40] = {};
};
KEEP Sink *MakeSessionSink()
{
    return new ConsoleSink;
}
struct SinkOwner {
    Sink *sink = MakeSessionSink();
    KEEP ~SinkOwner()
    {
        delete sink;
    }
};
struct Backend {
    Sink *borrowed = nullptr;
    KEEP void ReleaseKernels()
    {
        borrowed->Emit("kernels released\n");
    }
    KEEP ~Backend()
    {
        ReleaseKernels();
    }
};
// Members go in reverse order, so the sink dies before the backend that borrows it.
struct Session {
    Backend backend;
    SinkOwner owner;
    Session()
    {
        backend.borrowed = owner.sink;
    }
};
KEEP void ServeOnce()
{
    auto session = std::make_unique<Session>();
}
int main()
{
    puts("ready");
    fflush(stdout);
    getchar();
    ServeOnce();
}
