"""Three sites in network namespaces of their own, following the manual."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

import fedlib

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "book/reference/deployment.md"
SITES = {"paris": "fr", "berlin": "en", "oslo": "ru"}
VETH = "unshare -rn sh -c 'ip link add type veth && ip link add type bridge'"


@pytest.mark.slow
def test_three_hosts_get_their_verdicts_and_label_new_rows(
    tmp_path, corpus, tiny_model
):
    if not shutil.which("nsenter") or subprocess.call(VETH, shell=True):
        pytest.skip("needs network namespaces, and the ip command")
    serve, join, predict = re.findall(r"```bash\n(.*?)\n```", PAGE.read_text(), re.S)[
        :3
    ]
    serve = serve.replace("link.example.org", "10.0.0.1")
    (tmp_path / "server").mkdir()
    (tmp_path / "server/run.sh").write_text(f"exec {serve} --model {tiny_model()}\n")
    for name, language in SITES.items():
        (home := tmp_path / name).mkdir()
        rows = [(r.text, r.label) for r in corpus.train if r.language == language]
        table = pd.DataFrame(rows[:70], columns=["text", "label"])
        table["language"] = language
        table[:60].to_csv(home / "tickets.csv", index=False)
        table[60:][["text"]].to_csv(home / "new.csv", index=False)
        (home / "run.sh").write_text(join.replace("paris", name))
    # One site is enough here: test_sites.py compares every site's answers.
    (tmp_path / "paris/run.sh").write_text(f"{join}\n{predict}\n")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    ended = subprocess.run(
        ["unshare", "-rn", "bash", HERE / "hosts.sh", *SITES],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "no_proxy": "*", "OMP_NUM_THREADS": "1"},
        timeout=1500,
    )
    said = {p.parent.name: p.read_text() for p in tmp_path.glob("*/said.log")}
    assert ended.returncode == 0, said
    result = fedlib.Result.load(tmp_path / "server/runs/tickets")
    assert result.secure_aggregation
    assert "Waiting for the server" in said["paris"]
    for name in SITES:
        assert result.comparison[name].verdict in said[name]
    answers = pd.read_csv(tmp_path / "paris/answers.csv")
    assert len(answers) == 10
    assert set(answers.prediction) <= set(result.data["labels"])
