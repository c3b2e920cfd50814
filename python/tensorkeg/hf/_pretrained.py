"""A transformers model from any folder that the library can read."""

import contextlib
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers

from .. import _places
from .._calls import free_kept_memory
from .._errors import make_error
from .._file import open as open_file
from ._weights import weights_of

_OUR_OPTIONS = (
    *("select", "exclude", "rename", "transform", "base", "verify"),
    *("threads", "memory_budget", "limits", "storage_options"),
)
# They choose or fetch the files in transformers, and here it would pass over them.
_REFUSED = {
    "variant": "name the variant's file or index in the path",
    "revision": "put it in the URL, as in hf://org/model@revision",
    "token": "set HF_TOKEN",
    "gguf_file": "transformers reads those itself",
    "state_dict": "the weights come from the path",
}
_CONFIG = "config.json"
_GENERATION = "generation_config.json"
_ADAPTER = "adapter_config.json"
_FILE_ENDINGS = (".json", ".safetensors", ".keg", ".bin", ".pt", ".pth")


def _read(folder: Any, name: str, storage_options: Mapping[str, Any] | None) -> bytes | None:
    return _places.folder_at(_places.child_of(folder, name), storage_options).read()


def _folder_of(path: Any) -> Any:
    if (local := _places.local_path(path)) is not None:
        return (os.path.dirname(local) or ".") if os.path.isfile(local) else local
    return path.rpartition("/")[0] if path.endswith(_FILE_ENDINGS) else path


@contextlib.contextmanager
def _local_configs(folder: Any, storage_options: Mapping[str, Any] | None) -> Iterator[pathlib.Path]:
    """A local folder that has the configs of this one."""
    if (local := _places.local_path(folder)) is not None:
        yield pathlib.Path(os.fsdecode(local))
        return
    names = _CONFIG, _GENERATION, _ADAPTER
    with ThreadPoolExecutor() as pool:
        texts = list(pool.map(lambda name: _read(folder, name, storage_options), names))
    with tempfile.TemporaryDirectory() as copy:
        for name, text in zip(names, texts, strict=True):
            if text is not None:
                pathlib.Path(copy, name).write_bytes(text)
        yield pathlib.Path(copy)


def _class_for(config: Any, given: Any, name: str, trust: Mapping[str, Any]) -> tuple[Any, Any]:
    """The model's own class, since the `Auto` ones take no state dict, and the config for it."""
    if given is None:
        called = (config.architectures or ["AutoModel"])[0]
        given = getattr(transformers, called, None)
        is_model = isinstance(given, type) and issubclass(given, transformers.PreTrainedModel)
        if not is_model and called != "AutoModel":
            raise make_error("unsupported", f"{name}: transformers has no model {called!r}: give model_class")
    if issubclass(given, transformers.PreTrainedModel):
        return given, config
    with torch.device("meta"):
        sample = given.from_config(config, **trust)
    is_part = type(sample.config) is not type(config)
    return type(sample), config.get_text_config() if is_part else config


def _generation_config(configs: pathlib.Path, given: Mapping[str, Any]) -> Any:
    known = vars(transformers.GenerationConfig())
    options = {name: value for name, value in given.items() if name in known}
    if not (configs / _GENERATION).exists():
        if not (configs / _CONFIG).exists():
            return None
        # Older models keep these settings in their config.
        options |= {"config_file_name": _CONFIG, "_from_model_config": True}
    return transformers.GenerationConfig.from_pretrained(configs, **options)


def from_pretrained(path: _places.Path, *args: Any, model_class: Any = None, **options: Any) -> Any:
    """Like transformers' own, but it checks what it reads, and takes any of our formats and stores.

    Args:
        path: A model folder or its URL, or the file or index of weights in one.
        *args: For the model's constructor.
        model_class: Such as `AutoModelForCausalLM`. By default the class that the config names.
        **options: `select`, `exclude`, `rename`, `transform`, `base`, `verify`, `threads`, `memory_budget`,
            `limits` and `storage_options` are those of `tensorkeg.open`. All others go to transformers,
            such as `dtype`, `device_map`, `config` and fields of the config.

    Raises:
        Error: The weights are missing or damaged, or the config is missing.
    """
    ours = {name: options.pop(name) for name in _OUR_OPTIONS if name in options}
    for option, instead in _REFUSED.items():
        if options.pop(option, None) is not None:
            raise make_error("invalid_argument", f"from_pretrained has no option {option!r}: {instead}")
    if subfolder := options.pop("subfolder", None):
        path = _places.child_of(path, subfolder)
    name, folder = _places.name_of(path), _folder_of(path)
    _places.wait_for_saves(folder, to_read=True)
    trust = {"trust_remote_code": options.pop("trust_remote_code", None) or False}
    # As fields of the config these would be taken from transformers, which knows more forms of them.
    kept = {
        key: options.pop(key) for key in ("dtype", "torch_dtype", "quantization_config") if key in options
    }

    with _local_configs(folder, ours.get("storage_options")) as configs:
        config = options.pop("config", None)
        if (configs / _ADAPTER).exists():
            raise make_error("unsupported", f"{name}: it has a PEFT adapter, which would not be applied")
        if config is None and not (configs / _CONFIG).exists():
            hint = "Give config=, or for a model on the Hub, its hf:// URL"
            raise make_error("not_found", f"{name}: there is no {_CONFIG}. {hint}")
        given = dict(options)
        if not isinstance(config, transformers.PreTrainedConfig):
            # The class of one tower takes its own part of the config.
            reader = getattr(model_class, "config_class", None) or transformers.AutoConfig
            config, options = reader.from_pretrained(
                config or configs, return_unused_kwargs=True, **trust, **options
            )
            options.pop("name_or_path", None)
            options.pop("trust_remote_code", None)
        model_class, config = _class_for(config, model_class, name, trust)
        if options.get("generation_config") is None and model_class.can_generate():
            options["generation_config"] = _generation_config(configs, given)

    named = (
        getattr(config, "transformers_weights", None)
        if folder == (_places.local_path(path) or path)
        else None
    )
    if named is not None and os.path.basename(named) != named:
        raise make_error("corrupt", f"{name}: its config names weights outside the folder: {named!r}")
    source = path if named is None else _places.child_of(folder, named)
    weights = weights_of(open_file(source, framework="torch", **ours))
    for extra in getattr(type(config), "extra_files", ()):
        place, storage = _places.child_of(folder, extra), ours.get("storage_options")
        with contextlib.suppress(FileNotFoundError):
            weights |= weights_of(open_file(place, framework="torch", storage_options=storage))

    result = model_class.from_pretrained(None, *args, config=config, state_dict=weights, **kept, **options)
    free_kept_memory()
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = name
    return result
