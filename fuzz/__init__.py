"""A fuzzer for the file readers. It needs atheris and Linux."""
