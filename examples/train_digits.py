"""Trains digits_int8.tflite and writes digits_held_out.npz. Needs `pip install tensorflow-cpu scikit-learn`.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository, under CC BY 4.0: 1,797 images of 8×8 pixels.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
layers = tf.keras.layers


def network() -> tf.keras.Model:
    image = layers.Input((8, 8, 1), batch_size=1, name="image")
    stem = layers.Conv2D(32, 3, padding="same", activation="relu", name="stem")(image)
    x = layers.DepthwiseConv2D(3, padding="same", activation="relu", name="depthwise")(stem)
    x = layers.Conv2D(32, 1, name="pointwise")(x)
    x = layers.MaxPooling2D(name="pool")(layers.Add(name="residual")([stem, x]))
    x = layers.Conv2D(64, 3, padding="same", activation="relu", name="head")(x)
    x = layers.GlobalAveragePooling2D(name="mean")(x)
    return tf.keras.Model(image, layers.Dense(10, activation="softmax", name="digit")(x), name="digits")


def to_int8(model: tf.keras.Model, calibration: np.ndarray) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train, held_out, train_labels, held_out_labels = train_test_split(
        images, digits.target, test_size=200, random_state=0, stratify=digits.target
    )
    model = network()
    model.compile(tf.keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train, train_labels, epochs=30, validation_data=(held_out, held_out_labels), verbose=2)
    (HERE / "digits_int8.tflite").write_bytes(to_int8(model, train[:300]))
    np.savez_compressed(HERE / "digits_held_out.npz", images=held_out, labels=held_out_labels)


if __name__ == "__main__":
    main()
