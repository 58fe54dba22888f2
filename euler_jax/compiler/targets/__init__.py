"""What a kernel is compiled for and launched on."""
