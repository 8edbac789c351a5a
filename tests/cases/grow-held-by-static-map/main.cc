#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace planner
{
std::map<std::string, std::vector<float>> plans;
std::vector<char> workspace(20000000, 1);
} // namespace planner

int main()
{
    puts("ready"), fflush(stdout), getchar();
    for (int length = 0; length < 3000; length++)
        planner::plans["length " + std::to_string(length)].assign(6000, 1);
    puts("done"), fflush(stdout), getchar();
}
