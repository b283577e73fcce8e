"""Have a model answer a fork's calls to outside services and to people, and measure how far to believe it.

It runs inside the probe, because only the program has the model's address and key. It is shown calls and what people
said, and never the check, the run's outcome or its output.
"""
