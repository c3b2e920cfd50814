"""JAX's arrays. They run in a process of their own, since JAX's threads do not go with other tests' forks."""

from support import run_python


def test_jax_arrays(path):
    run_python(
        """
        import jax, jax.numpy as jnp, pytest
        path = sys.argv[1]
        kinds = [jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float4_e2m1fn, jnp.int4, jnp.bool_]
        arrays = [jnp.asarray((np.arange(4096) % 4).astype(kind).reshape(8, -1)) for kind in kinds]
        key = jax.random.key(7)
        plain = np.array([2**40 + 1])
        tensorkeg.save({"arrays": arrays, "key": key, "tied": arrays[0], "plain": plain}, path)

        back = tensorkeg.load(path)
        for found, expected in zip(back["arrays"], arrays, strict=True):
            assert isinstance(found, jax.Array) and found.dtype == expected.dtype
            assert np.asarray(found).tobytes() == np.asarray(expected).tobytes()
        assert back["tied"] is back["arrays"][0]
        assert jax.random.bits(back["key"]) == jax.random.bits(key)
        assert type(back["plain"]) is np.ndarray
        assert np.asarray(tensorkeg.load(path, framework="jax", device="cpu")["plain"]) == 2**40 + 1

        mapped = tensorkeg.open(path, mmap=True).read(("arrays", 1))
        with open("/proc/self/maps") as maps:
            spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if path in line]
        assert any(low <= mapped.unsafe_buffer_pointer() < high for low, high in spans)

        with pytest.raises(tensorkeg.Error, match="cannot be changed"):
            tensorkeg.load_into(path, {"arrays": arrays})
        with pytest.raises(tensorkeg.Error, match="tracing"):
            jax.jit(tensorkeg.dumps)(arrays[0])
        assert "torch" not in sys.modules
        """,
        path,
    )
