#!/bin/bash
# Run inside `unshare -rn`, as the server's host. Each site gets a namespace of its own,
# and a line to this one. Nothing else can be reached. The folder has each host's script.
set -eu
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
ip link set lo up
ip link add hub type bridge
ip address add 10.0.0.1/24 dev hub
ip link set hub up

# The server is killed once, after the first site has joined it.
(cd server && exec bash run.sh > first.log 2>&1) &
first=$! number=1 sites=()
for site in "$@"; do
    number=$((number + 1))
    unshare -n sleep infinity &
    host=$!
    until [ "$(readlink /proc/$host/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do
        sleep 0.1
    done
    ip link add "to-$site" type veth peer name eth0 netns $host
    ip link set "to-$site" master hub up
    nsenter -t $host -n sh -c \
        "ip address add 10.0.0.$number/24 dev eth0 && ip link set eth0 up"
    until grep -qs "Waiting" server/first.log; do kill -0 $first; sleep 0.2; done
    cp "server/fedlib-keys/$site.invitation" "$site"
    (cd "$site" && XDG_STATE_HOME=$PWD/state exec nsenter -t $host -n bash -e run.sh \
        > said.log 2>&1) &
    sites+=($!)
    if [ $number = 2 ]; then
        until grep -q "has joined" server/first.log; do kill -0 $!; sleep 0.2; done
        kill -9 $first
        (cd server && exec bash run.sh > said.log 2>&1) &
        sites+=($!)
    fi
done
for job in "${sites[@]}"; do wait "$job"; done
