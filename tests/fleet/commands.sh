#!/bin/sh
# Runs each line of the second serial port, and answers with its status and output. Both are in base64.
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo 0
while read -r line; do
    sh -ec "$(echo "$line" | base64 -d)" </dev/null >/run/output 2>&1
    echo "$? $(base64 -w0 /run/output)"
done
