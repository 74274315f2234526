"""The codec: rANS, streams, segments, frames and the HansEncode operator."""
