"""processor/worker/patches leans on Faust's and aiokafka's internals. These fail when an upgrade moves one."""

import inspect
import signal
from importlib.metadata import version

import faust
import pytest
from faust.stores.rocksdb import Store
from faust.tables import TableManager
from faust.transport.conductor import Conductor

from processor.settings import Settings
from processor.worker.app import create_app
from processor.worker.patches import faust_parts


def test_the_versions_are_those_that_the_patches_were_read_against():
    assert (version("faust-streaming"), version("aiokafka")) == ("0.15.3", "0.14.0")


@pytest.mark.parametrize(
    ("owner", "uses"),
    [
        (Conductor, ["def _update_tp_index", "def _update_callback_map", "self.on_message ="]),
        (Store, ["def _db_for_partition", "self._dbs =", "self.rocksdb_options.open(", "def partition_path"]),
        (TableManager, ["self._tables_finalized =", "self._tables_registered ="]),
    ],
)
def test_what_the_patches_reach_for_is_there(owner, uses):
    source = inspect.getsource(owner)
    assert [use for use in uses if use not in source] == []


@pytest.mark.parametrize(
    ("patch", "overrides"),
    [
        (faust_parts._Consumer, ["subscribe", "commit", "on_buffer_full"]),
        (faust_parts.PassThrough, ["loads_key", "loads_value"]),
        (faust_parts.App, ["on_init_dependencies", "_create_directories", "on_stop", "crash"]),
    ],
)
def test_each_override_still_overrides_something(patch, overrides):
    [base] = patch.__bases__
    assert [name for name in overrides if name not in vars(patch) or not hasattr(base, name)] == []


async def test_the_app_has_an_agent_and_a_rocksdb_table_that_refuses_the_unsafe_way(tmp_path):
    before = signal.getsignal(signal.SIGUSR2)
    app, table = create_app(Settings(data_dir=tmp_path))
    assert isinstance(app, faust.App)
    assert list(app.agents) == ["check_thresholds"]
    assert isinstance(table.data, Store)
    assert table.changelog_topic_name == Settings().changelog_topic
    assert signal.getsignal(signal.SIGUSR2) == before
    with pytest.raises(TypeError, match="before the commit"):
        table[b"key"] = b"value"
