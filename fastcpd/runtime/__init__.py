"""How kernels are compiled, cached and launched. Nothing here knows about tensors."""

from fastcpd.runtime import lanewise  # noqa: F401 - gives vectors their operators
