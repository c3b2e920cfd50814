"""A newcomer's wrong arguments and wrong files get a message that says what to do."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import tensorkeg
from tensorkeg import dumps, load, load_into, loads, save

STATE = {"model": {"w": np.ones(3)}}


def saving_to_a_file_open_for_reading():
    with open("a.keg", "rb") as file:
        save(STATE, file)


def loading_from_a_file_open_for_writing():
    with open("a.keg", "ab") as file:
        load(file)


def loading_a_zipped_checkpoint():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.keg")
    load("a.zip")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: save("b.keg", STATE), "save(obj, path)"),
        (lambda: load_into(STATE, "a.keg"), "load_into(path, obj)"),
        (saving_to_a_file_open_for_reading, 'a.keg: cannot write it: open it with the mode "wb"'),
        (loading_from_a_file_open_for_writing, 'a.keg: cannot read it: open it with the mode "rb"'),
        (lambda: dumps(STATE, threads="4"), "threads must be an int from 0 to 2147483647, not '4'"),
        (lambda: dumps(STATE, format=1), "format must be a str, not 1"),
        (lambda: dumps(STATE, limits={"max_depth": 3}), "must be a tensorkeg.Limits, not dict"),
        (lambda: dumps(STATE, base=True), "base must be a path"),
        (lambda: loads("a.keg"), "not str: for a path or a file object, use load"),
        (lambda: loads(io.BytesIO()), "use load"),
        (lambda: loads(None), "not NoneType"),
        (lambda: loads(pickle.dumps(STATE)), "a pickle that torch.save did not write"),
        (lambda: loads(pickle.dumps(STATE, 2)), "a pickle that torch.save did not write"),
        (lambda: loads(pickle.dumps(STATE, 3)), "a pickle that torch.save did not write"),
        (loading_a_zipped_checkpoint, "a.zip: it is a zip archive that neither torch nor NumPy wrote"),
        (lambda: load_into("a.keg", STATE["model"]), 'at "w", but there is one at "model.w"'),
        (lambda: load_into("a.keg", {}), "a.keg: the destination has no tensors to fill: use load"),
        (lambda: load_into("a.keg", {"module": STATE}), 'but there is one at "model.w"'),
        (lambda: tensorkeg.Channel("127.0.0.1:1"), "use Channel.connect"),
        (lambda: tensorkeg.Channel.connect(("127.0.0.1", 1)), '"HOST:PORT"'),
        (lambda: tensorkeg.Listener(5000), '"HOST:PORT"'),
    ],
)
def test_the_message_says_what_to_do(call, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(STATE, "a.keg", durable=False)
    with pytest.raises(tensorkeg.Error) as caught:
        call()
    assert words in str(caught.value)


@pytest.mark.parametrize("call", [lambda: dumps(STATE, compress=True), lambda: loads(b"", compress=True)])
def test_an_unknown_option_lists_the_known_ones(call):
    with pytest.raises(TypeError, match="no option 'compress': choose from format, "):
        call()
