import tensorflow as tf

print("ready", flush=True)
input()
tf.keras.utils.set_random_seed(0)
model = tf.keras.Sequential([tf.keras.layers.Dense(64, activation="relu"), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
history = model.fit(tf.random.normal((512, 32)), tf.random.normal((512, 1)), epochs=2, verbose=0)
print(f"{history.history['loss'][-1]:.4f}")
