// Adds up weights in parallel. The catch is meant to turn a bad one into an error message.
#include <cstdio>
#include <stdexcept>
#include <string>

static double parse_weight(const char *text)
{
    if (*text == '-')
        throw std::invalid_argument("a weight must not be negative");
    return std::stod(text);
}

static double add_weights(char **texts, int count)
{
    double sum = 0;
#pragma omp parallel for num_threads(2) reduction(+ : sum)
    for (int i = 0; i < count; i++)
        sum += parse_weight(texts[i]);
    return sum;
}

int main(int count, char **arguments)
{
    try {
        std::printf("%g\n", add_weights(arguments + 1, count - 1));
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
}
