"""A pytest plugin that runs the session under heapwarden, and fails the test during which a finding arose.

A finding often kills or hangs the process that would have to report it. So the process that the user has started
forks before any conftest.py is imported. The child goes on as pytest, and the parent becomes its *supervisor*:

    supervisor ---- heapwarden attach --checkpoints
        |
      pytest ------ xdist's workers, if any

A *runner* is a process that runs tests: pytest itself or a worker. It asks the supervisor for findings at the end of
each phase of a test, through a Unix socket.

    plugin.py      the options, and the start
    hooks.py       what pytest does during a traced session
    protocol.py    the messages between pytest and the supervisor
    supervisor.py  the parent's loop, and its last words
    ledger.py      which test a finding belongs to
    tracer.py      the heapwarden process
"""
