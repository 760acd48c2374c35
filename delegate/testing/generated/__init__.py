"""Cases that are made to fit what a backend says it supports. CpuRef, which the other cases test, gives the answers."""
