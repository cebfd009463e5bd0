"""An ndb_mgm for the pods' scripts, which gives prepared answers in the words of the real one."""

FIRST, SECOND = "db-mgmd-0", "db-mgmd-1"
CONNECT_STRING = f"nodeid=147,{FIRST}.db-mgmd.shop.svc:1186,{SECOND}.db-mgmd.shop.svc:1186"

# A list of servers finds no answer, as its first one could be dead. Each answer but the last is given once.
NDB_MGM = """
server=${2%:*}
server=${server%.db-mgmd.shop.svc}
echo "$server $4" >>"$ROOT/asked"
[[ ! -e $ROOT/dead/$server ]] || read -rt 60 <> <(:)
answers=("$ROOT/answers/$server $4"/*)
[[ -e ${answers[0]} ]] || { echo "Unable to connect with connect string: nodeid=0,$2"; exit 1; }
echo "$(<"${answers[0]}")"
((${#answers[@]} == 1)) || rm "${answers[0]}"
"""


def show(data, management=(1, 2)):
    """The output of `ndb_mgm -e show`. `data` has the data nodes' states by id; `management` the connected servers."""
    here, absent = "\t@10.0.0.1  (mysql-9.7.2 ndb-9.7.2", " (not connected, accepting connect from x"
    details = {"started": f"{here}, Nodegroup: 0, *", "no nodegroup": f"{here}, no nodegroup", None: absent}
    return "\n".join(
        [
            "Connected to management server at localhost port 1186 (using cleartext)",
            "Cluster Configuration\n---------------------\n[ndbd(NDB)]\t2 node(s)",
            *(
                f"id={id}{details.get(state, f'{here}, {state}, Nodegroup: 0')})"
                for id, state in data.items()
            ),
            "\n[ndb_mgmd(MGM)]\t2 node(s)",
            *(f"id={id}{here if id in management else absent})" for id in (1, 2)),
            f"\n[mysqld(API)]\t1 node(s)\nid=148{absent})\n",
        ]
    )


class ScriptedServers:
    def __init__(self, pod):
        self.pod = pod
        pod.environment |= {"ROOT": str(pod.root), "NDB_CONNECTSTRING": CONNECT_STRING}
        pod.program("ndb_mgm", NDB_MGM)
        pod.write("asked", "")

    def answer(self, server, command, *answers):
        for position, text in enumerate(answers):
            self.pod.write(f"answers/{server} {command}/{position:03}", text)

    def see(self, server, *views):
        self.answer(server, "show", *map(show, views))

    def drop_packets_of(self, server):
        self.pod.write(f"dead/{server}", "")

    def asked(self):
        return (self.pod.root / "asked").read_text().splitlines()

    def orders(self):
        return [line for line in self.asked() if not line.endswith(" show")]
