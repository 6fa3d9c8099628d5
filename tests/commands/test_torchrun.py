import pytest
import torch.distributed as dist

from dgdeploy.commands import torchrun
from dgdeploy.training.distributed import launch


@pytest.mark.parametrize("arguments", ["demo --out new", "sweep data --recipe quick --out new"])
def test_what_cannot_be_shared_is_refused_once_and_writes_nothing(cli, tmp_path, monkeypatch, arguments):
    store = dist.HashStore()
    monkeypatch.setattr(launch, "shared_store", lambda: store)
    monkeypatch.setattr(torchrun, "SECONDS_FOR_THE_SPEAKER", 0)
    monkeypatch.chdir(tmp_path)
    endings = []
    for rank in "01":
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
        for name, value in (place | {"TORCHELASTIC_RUN_ID": "none"}).items():
            monkeypatch.setenv(name, value)
        endings.append(cli(*arguments.split()))
    assert [(ended.status, ended.stderr.count("\n")) for ended in endings] == [(2, 1), (2, 0)]
    assert "torchrun" in endings[0].stderr
    assert list(tmp_path.iterdir()) == []
