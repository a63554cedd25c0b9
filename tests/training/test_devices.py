"""Several devices and workers, each run in processes of its own."""

import json
import os
import signal

import pytest

from tests import every_task, support
from tests.support import AS_IN_2019, close, finish, read_json, read_jsonl
from xlnet_tf.cli import OUT_OF_MEMORY, explain

STEADY = AS_IN_2019 | {
    "dropout": 0,
    "dropatt": 0,
    "train_batch_size": 8,
    "learning_rate": 1e-3,
    "train_steps": 20,
    "log_steps": 1,
}


def job(name, folder):
    path = every_task.write_data(name, folder, 23)  # so that the last batch of an epoch is uneven
    if name == "pretraining":
        return "pretrain", STEADY | {"input_glob": path, "n_layer": 2, "seq_len": 24, "mem_len": 16}
    if name in ("classification", "contrastive"):
        return "classify", STEADY | {
            "task_type": name,
            "train_file": path,
            "eval_file": path,
            "do_train": True,
            "do_eval": True,
            "eval_batch_size": 6,
        }
    return "squad", STEADY | {
        "train_file": path,
        "predict_file": path,
        "do_predict": True,
        "max_seq_length": 16,
        "doc_stride": 4,
    }


def workers(name, flags):
    cluster = {"worker": support.free_addresses(2)}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in range(2))
    return [support.start(name, env={"TF_CONFIG": config}, **flags) for config in configs]


def losses(run):
    return [line["loss"] for line in read_jsonl(run / "train_log.jsonl")]


def wait_for(process, start):
    assert any(line.startswith(start) for line in process.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pretraining", "classification", "question_answering", "contrastive"])
def test_any_devices_give_the_same_run(command, task, tmp_path):
    name, flags = job(task, tmp_path)
    command(name, **flags, model_dir=tmp_path / "one")
    compiled = flags | {"xla": True, "export_dir": tmp_path / "export", "export_inputs": "ids", "force_export": True}
    split = compiled | {"cpu_devices": 2, "recompute": True, "accumulation_steps": 2, "xla": task == "classification"}
    finish(support.start(name, **split, model_dir=tmp_path / "two"))
    outputs = [finish(process) for process in workers(name, compiled | {"model_dir": tmp_path / "workers"})]
    assert "Exported" in outputs[0]
    assert "Exported" not in outputs[1]
    assert sorted(x.name for x in (tmp_path / "export").iterdir() if x.is_dir()) == ["1", "2"]
    expected = read_json(tmp_path / "one/eval_results.json")
    for run in (tmp_path / "two", tmp_path / "workers"):
        close(losses(run), losses(tmp_path / "one"))
        assert {line["replicas"] for line in read_jsonl(run / "train_log.jsonl")} == {2}
        assert read_json(run / "eval_results.json") == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.slow
def test_workers_stop_together_outlive_a_kill_and_hand_over_to_one_device(command, tmp_path):
    name, flags = job("pretraining", tmp_path)
    flags |= {"train_steps": 400, "save_steps": 20, "log_steps": 10, "do_eval": False, "learning_rate": 1e-4}
    command(name, **flags, model_dir=tmp_path / "one")
    flags |= {"model_dir": tmp_path / "run", "worker_timeout": 30}

    chief, other = workers(name, flags)
    wait_for(other, "step 30/")
    other.send_signal(signal.SIGTERM)
    assert len({finish(process, 130).rpartition("Stopped and saved")[2] for process in (chief, other)}) == 1

    chief, other = workers(name, flags)
    wait_for(chief, "Resuming")
    wait_for(chief, "step 150/")
    other.kill()
    chief.wait(timeout=90)
    output = finish(chief, 1)
    assert "Another worker has stopped" in output
    assert "Traceback" not in output

    processes = workers(name, flags)
    for process in processes:
        wait_for(process, "Resuming")
    wait_for(processes[0], "step 250/")
    processes[0].send_signal(signal.SIGINT)
    for process in processes:
        finish(process, 130)
    assert "Resuming" in command(name, **flags)
    close(losses(tmp_path / "run"), losses(tmp_path / "one"))


@pytest.mark.slow
def test_threads_stay_flat_and_a_stuck_worker_is_noticed(tmp_path):
    name, flags = job("classification", tmp_path)
    flags |= {"train_steps": 10**6, "log_steps": 100, "save_steps": 0, "worker_timeout": 5, "xla": True}
    chief, other = workers(name, flags | {"model_dir": tmp_path / "run"})
    try:
        threads = []
        for step in ("100", "2,100"):
            wait_for(other, f"step {step}/")
            threads.append(len(os.listdir(f"/proc/{other.pid}/task")))
        assert abs(threads[1] - threads[0]) <= 5, threads
        # The chief hangs as it opens this to log, though it lives and answers TensorFlow's heartbeats.
        os.mkfifo(tmp_path / "fifo")
        os.replace(tmp_path / "fifo", tmp_path / "run/train_log.jsonl")
        other.wait(timeout=90)
        assert "Another worker has stopped" in finish(other, 1)
    finally:
        chief.kill()
        other.kill()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"strategy": "mirrored"}, "needs a GPU"),
        ({"strategy": "multi_worker"}, "needs a TF_CONFIG"),
        ({"accumulation_steps": 3}, "Make it a multiple of 3"),
    ],
)
def test_devices_that_are_not_there(command, tmp_path, flags, message):
    name, usual = job("classification", tmp_path)
    assert message in command(name, **usual | flags, model_dir=tmp_path / "run", fails=True)


def test_a_tpu_that_is_not_there(tmp_path):
    name, flags = job("classification", tmp_path)
    output = finish(support.start(name, **flags, tpu="local", model_dir=tmp_path / "run"), 1)
    assert output.startswith("Error: The TPU 'local' cannot be used")


@pytest.mark.slow
def test_running_out_of_memory_names_the_flags():
    import tensorflow as tf

    with pytest.raises(tf.errors.ResourceExhaustedError) as error:
        tf.random.uniform([2**24, 2**24])
    assert explain(error.value) == OUT_OF_MEMORY
    assert all(flag in OUT_OF_MEMORY for flag in ("--accumulation_steps", "--recompute", "--precision"))
