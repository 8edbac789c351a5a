"""Starting the fleet agent on a cgroup of the test's own, and asking it over HTTP."""

import socket
import urllib.error
import urllib.request

from harness import wait_until


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def get(port, path, **options):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", **options)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        return error.code


def metric(port, name):
    return sum(float(line.split()[-1]) for line in get(port, "/metrics").decode().splitlines() if line.startswith(f"heapwarden_{name}"))


def start_agent(lab, cgroup, enter, *options, env=None, prefix=()):
    port = free_port()
    agent = lab.start_tool("watch", "--cgroup", cgroup, "--listen", port, *options, env=env, prefix=prefix)
    agent.port, agent.cgroup, agent.enter = port, cgroup, enter

    def launch(*argv, env=None):
        target = lab.start(*enter, *argv, env=env)
        target.send_line()
        return target

    def await_finding(kind):
        wait_until(lambda: kind in agent.report().kinds or agent.has_ended(), kind)
        return next(finding for finding in agent.report().findings if finding["kind"] == kind)

    agent.launch, agent.await_finding = launch, await_finding
    agent.start_ready = lambda *argv: lab.start_ready(*enter, *argv)
    return agent
