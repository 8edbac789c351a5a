/* A pybind11 extension whose mistakes end the interpreter. */
#include <Eigen/Dense>
#include <pybind11/pybind11.h>

#include <thread>

namespace py = pybind11;

static void prefetch(const py::function &load)
{
    py::gil_scoped_acquire lock;
    load(3); // calls back
}

static void start_prefetching(const py::function &load)
{
    py::gil_scoped_release unlock;
    std::thread(prefetch, std::cref(load)).join();
}

static double project(int rows)
{
    Eigen::MatrixXd weights = Eigen::MatrixXd::Ones(4, 4), batch = Eigen::MatrixXd::Ones(rows, 2);
    return (weights * batch).sum(); // multiplies
}

PYBIND11_MODULE(dying_extension, module)
{
    module.def("start_prefetching", start_prefetching);
    module.def("project", project);
}
