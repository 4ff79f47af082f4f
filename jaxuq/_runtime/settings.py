"""Every process-wide setting that jaxuq makes. Importing this module does not import JAX."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

import platformdirs

_CACHE_BYTES = 256 * 2**20
_MAX_CPU_DEVICES = 32
# Compiles a loop over small arrays as one kernel, which makes ODE solves and chains several times faster.
_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576"


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure() -> None:
    """Turn float64 on, and choose the speed settings that the user has left open."""
    _set("jax_enable_x64", True)
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_SMALL_LOOPS}".strip()
    if "xla_force_host_platform_device_count" not in flags and _is_unset("jax_num_cpu_devices", -1):
        with contextlib.suppress(RuntimeError):  # JAX has started: it keeps the devices that it has
            _set("jax_num_cpu_devices", min(usable_cores(), _MAX_CPU_DEVICES))
    if _is_unset("jax_compilation_cache_dir", None):
        _enable_compile_cache()


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector. Importing and tracing make many lasting objects, which it would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _enable_compile_cache() -> None:
    # JAX keys this cache by the program's own text, so a changed model cannot hit a stale entry.
    try:
        folder = platformdirs.user_cache_dir("jaxuq", ensure_exists=True)
    except OSError:
        return
    if not os.access(folder, os.W_OK):
        return
    _set("jax_compilation_cache_dir", folder)
    if _is_unset("jax_compilation_cache_max_size", -1):
        _set("jax_compilation_cache_max_size", _CACHE_BYTES)
    if _is_unset("jax_persistent_cache_min_compile_time_secs", 1.0):
        _set("jax_persistent_cache_min_compile_time_secs", 0.1)


def _is_unset(option: str, default: object) -> bool:
    jax = sys.modules.get("jax")
    return option.upper() not in os.environ and (jax is None or getattr(jax.config, option) == default)


def _set(option: str, value: object) -> None:
    if jax := sys.modules.get("jax"):
        jax.config.update(option, value)
    else:
        os.environ[option.upper()] = str(value)
