#!/bin/sh
# A compiler for test builds. Optimising the C that Cython writes takes longer than it saves in one run of the tests.
case "$*" in *build/cython/*.c*) exec clang "$@" -O0 ;; esac
exec clang "$@"
