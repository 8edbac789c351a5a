"""Real, correct programs that need no large download, and what must hold when one is traced. tests/real adds large ones.

A program is a shell command whose output is always the same. It works in an empty directory, and $SIZE multiplies its work.
"""

import os
import shlex
import subprocess

from harness import PATIENCE, PYTHON, ROOT
from sharing import built_once

PROGRAMS = {
    "numpy": f"{PYTHON} -c 'import numpy; print(numpy.linalg.det(numpy.eye(200) @ numpy.eye(200)))'",
    "sqlite3": 'sqlite3 :memory: "create table t as with recursive c(x) as (select 1 union all select x+1 from c limit 30000 * $SIZE)'
               ' select x, hex(x*x) h from c; create index i on t(h); select count(*), max(h) from t"',
    "git": f"git init -q copy && cp -r {ROOT}/src copy && cd copy && for round in $(seq $SIZE); do"
           ' sed -i "$((round * 3))d" src/*/*.c && git add . && git -c user.name=a -c user.email=a@b commit -qm $round && git write-tree; done'
           " && git gc -q && git log --format=%s --patch --word-diff | cksum",
    "make": f"make -sB -j2 VPATH={ROOT}/src/base CFLAGS='-O1 -D_GNU_SOURCE -I{ROOT}/src' text.o log.o files.o memory.o && cksum *.o",
    "java": "echo 'class A { public static void main(String[] a) { int n = 0; for (int i = 0; i < 300000; i++) try { n += (i % 999 == 0 ? null : a).length; }"
            " catch (NullPointerException e) { n++; } System.out.println(n); } }' >A.java && java -Xshare:auto A.java",
    "node": "node -e 'let n = 0; for (let i = 0; i < 20000; i++) n += Buffer.alloc(i).length + JSON.stringify({i}).length; console.log(n)'",
}


def assert_clean(report):
    assert report.summary["errors"] == report.summary["lost"] == 0, report.text
    assert report.summary["events"] > 1000


def shell_argv(command):
    return ["sh", "-ec", f"echo ready; read line; {command}"]


def untraced_output(command, size):
    """With the program's usual allocator and no options."""
    def run(directory):
        (directory / "work").mkdir()
        result = subprocess.run(shell_argv(command), cwd=directory / "work", env={**os.environ, "SIZE": str(size)}, input="\n",
                                capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0 and result.stdout.strip() != "ready", result.stdout + result.stderr
        (directory / "output").write_text(result.stdout)
    return (built_once(("untraced", command, size), run) / "output").read_text()


def trace_program(lab, how, command, env, size=1):
    """Checks that the program gets no error, loses no events and gives its usual output."""
    print(f"{how}: SIZE={size}", *(f"{name}={shlex.quote(str(value))}" for name, value in env.items()))
    expected = untraced_output(command, size)
    report = lab.trace(how, shell_argv(command), env={**env, "SIZE": size})
    assert (report.status, report.stdout) == (0, expected), report.text
    assert_clean(report)
    return report
