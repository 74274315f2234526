"""Bytes in and out: paths, file objects and pipes, whatever they hold."""
