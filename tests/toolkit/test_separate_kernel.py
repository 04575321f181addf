import os
import subprocess
import sys

import psutil
import pytest

import omni_nb as omni
from omni_nb.events import ToolFinished
from tests.support.waiting import until

PID = "__import__('os').getpid()"


@pytest.fixture
def apart(agent_that_calls):
    def make(*code, timeout=None, **options):
        tool = omni.toolkit.python(separate=True, timeout=timeout)
        return agent_that_calls("python", *code, assets=[tool], **options)

    return make


def results(agent):
    return [call.result for call in agent.run("Go").calls]


def test_one_other_kernel_is_kept_however_often_the_tool_is_made(apart):
    first = results(apart("kept = 41", PID))
    assert results(apart("kept + 1", PID)) == ["42", first[1]]
    assert int(first[1]) != os.getpid()


def test_shared_objects_are_not_there_and_the_model_is_told(apart):
    run = apart("shared", share={"shared": 1}).run("Go")
    assert "NameError" in run.calls[0].result
    assert "shared objects are not there" in run.requests[0]["tools"][0]["function"]["description"]


def test_tables_and_figures_come_back(apart):
    events = []
    code = "import pandas as pd\ns = pd.Series([1, 2])\ndisplay(s)\ns.plot()"
    run = apart(code, hooks=[events.append]).run("Go")
    result = next(event.result for event in events if isinstance(event, ToolFinished))
    assert (len(result.tables), len(result.images)) == (1, 1)
    assert run.to_cell() == code


def test_a_dead_kernel_is_replaced_by_one_without_keys(apart, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("SOME_SETTING", "plain")
    look = "import os; [name for name in os.environ if name.startswith('SOME_')]"
    died, names = results(apart("import os; os._exit(1)", look))
    assert "the kernel died" in died
    assert names == "['SOME_SETTING']"


def test_slow_code_is_interrupted_and_keeps_its_output_and_variables(apart):
    late, kept = results(
        apart("import time; n = 7; print('so far'); time.sleep(99)", "n", timeout=2)
    )
    assert late.startswith("so far") and "timed out after 2 s" in late
    assert kept == "7"


def test_code_that_ignores_the_interrupt_is_killed(apart):
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(99)"
    before, killed, after = results(apart(PID, deaf, PID, timeout=2))
    assert "killed" in killed
    assert int(after) != int(before) and not psutil.pid_exists(int(before))


def test_stop_interrupts_the_kernel(apart, tmp_path):
    began = tmp_path / "began"
    code = f"import time; mark = 3; open({str(began)!r}, 'w').close(); time.sleep(999)"
    run = apart(code, timeout=999).start("Go")
    until(began.exists, seconds=60)
    run.cancel()
    assert run.calls[0].status == "interrupted"
    assert results(apart("mark")) == ["3"]


@pytest.mark.parametrize("ending", ["", "__import__('os')._exit(0)"])
def test_the_kernel_ends_with_its_parent(ending):
    code = f"""if True:
        import omni_nb as omni
        model = omni.testing.ScriptedModel([omni.testing.call("python", code={PID!r}), "Done."])
        tool = omni.toolkit.python(separate=True)
        run = omni.ask("Go", model=model, assets=[tool], approver=lambda call: True)
        print(run.calls[0].result, flush=True)
        {ending}
    """
    pid = int(subprocess.check_output([sys.executable, "-c", code]))

    def ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(ended, seconds=60)


def test_a_folder_is_the_working_directory_of_that_tool_alone(use, folder):
    (folder / "n.txt").write_text("7")
    code = "open('n.txt').read()"
    assert use(omni.toolkit.python(separate=True, folder=folder), code=code).result == "'7'"
    assert "FileNotFoundError" in use(omni.toolkit.python(separate=True), code=code).result
