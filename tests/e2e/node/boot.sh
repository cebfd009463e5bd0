#!/bin/bash
# PID 1 of the node. It runs in new namespaces, so no mount, link or sysctl below reaches the host.
set -euo pipefail
state=$1
trap 'touch "$state/stopped"' EXIT
((BASHPID == 1)) || { echo "boot.sh must be the first process of its own namespaces" >&2; exit 1; }
source "$state/config/boot.env"

mount_kernel_views() {
    # First, or mount itself would leave its bookkeeping in the host's /run.
    mount -n -t tmpfs -o mode=755 tmpfs /run
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    local point kind options controller
    while read -r point kind options; do
        mkdir -p "$point"
        mount -t "$kind" -o "$options" "$kind" "$point"
        if [[ $options == *,* ]]; then
            for controller in ${options//,/ }; do ln -s "$point" "/sys/fs/cgroup/$controller"; done
        fi
    done <"$state/hierarchies"
}

# The kubelet insists on these host-wide values and would set them. It gets plain files that already hold them.
protect_sysctls() {
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    local setting file
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$(mktemp /run/sysctl.XXXXXX)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
}

mount_private_files() {
    local folder lower name
    for folder in usr etc opt; do
        lower=/$folder
        if [[ -d $TOOLS/$folder ]]; then lower+=:$TOOLS/$folder; fi
        mkdir -p "$state/overlay/$folder/"{upper,work}
        mount -t overlay overlay "/$folder" \
            -o "lowerdir=$lower,upperdir=$state/overlay/$folder/upper,workdir=$state/overlay/$folder/work"
    done
    for folder in lib log tmp cache; do
        mkdir -p "$state/var/$folder"
        mount --bind "$state/var/$folder" "/var/$folder"
    done
    for name in iptables iptables-save iptables-restore; do ln -sf xtables-nft-multi "/usr/sbin/$name"; done
    rm -f /etc/resolv.conf /etc/hosts
    touch /etc/resolv.conf
    echo "127.0.0.1 localhost $NODE_NAME" >/etc/hosts
    mount --make-rshared /
}

set_up_network() {
    hostname "$NODE_NAME"
    ip link set lo up
    ip link add node type bridge
    ip address add "$NODE_IP/32" dev node
    ip link set node up
    ip route add "$SERVICE_RANGE" dev node
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

    # A machine outside the cluster: it has a route to the API server's address, and none to pods or Services.
    ip netns add laptop
    ip link add laptop type veth peer name uplink netns laptop
    ip address add 10.251.0.1/30 dev laptop
    ip link set laptop up
    ip -n laptop address add 10.251.0.2/30 dev uplink
    ip -n laptop link set uplink up
    ip -n laptop link set lo up
    ip -n laptop route add "$NODE_IP/32" via 10.251.0.1
}

mount_kernel_views
protect_sysctls
mount_private_files
set_up_network
touch "$state/contained"

# Standard input is the pipe that the keeper holds open. Meanwhile bash reaps the node's orphans.
cat >/dev/null
