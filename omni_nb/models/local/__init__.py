"""The keyless model: llama.cpp in a child process, and the weights that it runs."""
