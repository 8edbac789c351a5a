"""Keeps a tensor from each step until TensorFlow's pool is full, and prints the pool's own figures after each."""

import json

import tensorflow as tf

MIB = 1 << 20
history = []


def train_step():
    tf.fill([16 * MIB], 1.0)


def validate():
    history.append(tf.fill([MIB], 2.0))


while True:
    train_step()
    validate()
    print(json.dumps(tf.config.experimental.get_memory_info("CPU:0")), flush=True)
