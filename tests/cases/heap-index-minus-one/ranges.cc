#include <cstdio>
#include <cstdlib>
#include <vector>
#define KEEP __attribute__((noipa))
using Links = std::vector<long>;
KEEP char *MakePoolLabel()
{
    char *label = (char *)malloc(42);
    snprintf(label, 42, "pool");
    return label;
}
KEEP Links MakeBackLinks()
{
    return Links(32, -1);
}
KEEP Links MakeForwardLinks()
{
    return Links(32, -1);
}
// -1 stands for "none", and is used as an index when the range is the last one.
KEEP void UnlinkRange(Links &back, Links &forward, long range)
{
    back[forward[range]] = back[range];
}
KEEP void DestroyLinks(Links &links)
{
    Links().swap(links);
}
KEEP void RunPool()
{
    char *label = MakePoolLabel();
    Links back = MakeBackLinks(), forward = MakeForwardLinks();
    UnlinkRange(back, forward, 0);
    DestroyLinks(forward);
    DestroyLinks(back);
    free(label);
}
int main()
{
    puts("ready");
    fflush(stdout);
    getchar();
    RunPool();
}
