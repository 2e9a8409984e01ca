"""The sandbox's own stories again, on a keeper that aborts at any memory error or undefined act."""

import subprocess

import pytest

from native.build_hook import compile_keeper
from sandbox import keeper
from tests.sandbox import (
    test_datagrams,
    test_files,
    test_git,
    test_places,
    test_process,
    test_sockets,
    test_table,
)
from tests.sandbox.conftest import world
from tests.sandbox.kernels import Kernel
from tests.sandbox.test_places import in_tmp
from tests.sandbox.test_table import targets
from tests.sandbox.world import World

__all__ = ["in_tmp", "targets", "world"]

FLAGS = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover")
OPEN, DOCKER = Kernel(), Kernel(refuses="unshare")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("sanitized") / "acp-keeper"
    try:
        compile_keeper(path, ["cc"], FLAGS)
    except SystemExit as error:
        if "asan" not in str(error):
            raise
        pytest.skip("the compiler's sanitizer libraries are not installed")
    return str(path)


@pytest.fixture(autouse=True)
def sanitized(program, monkeypatch):
    monkeypatch.setattr(keeper, "PROGRAM", program)
    monkeypatch.setattr(World, "keeper_flags", FLAGS)


@pytest.mark.parametrize("kernel", [OPEN, DOCKER, Kernel(1, "unshare")], ids=str)
def test_the_table(world, targets):
    test_table.test_the_table_holds_but_for_the_gaps_reported(world, targets)


@pytest.mark.parametrize("kernel", [OPEN, DOCKER], ids=str)
@pytest.mark.parametrize(
    "story",
    [
        test_files.test_files_are_written_read_listed_and_removed,
        test_files.test_a_write_keeps_the_mode_and_the_link_and_is_never_seen_half_done,
        test_files.test_ordinary_failures_are_not_called_denials,
        test_git.test_a_linked_worktree_rebases_stashes_and_deletes_branches,
        test_process.test_a_command_gets_its_input_and_gives_both_streams_and_its_status,
        test_process.test_commands_that_cannot_start_raise_the_systems_error,
        lambda world: test_process.test_nothing_outlives_the_session(world, "workspace-write"),
    ],
)
def test_a_story(world, story):
    story(world)


@pytest.mark.parametrize("kernel", [Kernel(2, "unshare")], ids=str)
@pytest.mark.parametrize(
    "story",
    [
        test_sockets.test_a_socket_behaves_as_the_kernels_own,
        test_sockets.test_a_client_that_waited_is_connected_though_the_listener_then_closes,
        test_datagrams.test_a_port_can_be_bound_and_is_free_once_closed,
        test_sockets.test_named_unix_sockets_work_across_commands,
        test_places.test_system_v_memory_is_shared_within_a_session_and_ends_with_it,
        test_places.test_a_hidden_config_above_the_workspace_is_absent_however_it_is_sought,
    ],
)
def test_the_wardens_answers(own_network, world, story):
    story(world)


@pytest.mark.parametrize("kernel", [OPEN, DOCKER], ids=str)
def test_folders_in_tmp(world, in_tmp):
    story = test_places.test_a_hosts_pipe_in_a_readable_folder_cannot_be_written
    story(world, in_tmp, "read-only", "before")


@pytest.mark.parametrize("kernel", [OPEN], ids=str)
def test_renewing_a_guard(world):
    test_git.test_a_config_that_the_parent_replaces_is_guarded_again(world)


@pytest.mark.parametrize(
    "arguments", [[], ["--cwd"], ["--what", "x"], ["--detour", "x"], ["--detour", "a", "b"] * 3]
)
def test_a_keeper_started_wrongly_says_so_in_one_line(program, arguments):
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
