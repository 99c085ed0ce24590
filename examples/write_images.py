"""Writes CIFAR-10 images to HEADWAY_DATA_DIR/images, in the layout of `ImageFolder`, as sample data for resnet.py."""

from PIL import Image

from headway.settings import Settings
from headway_workers.datasets import cifar10


def write_images(data_dir, output_directory, train_count=480, val_count=160):
    arrays = cifar10.read_arrays(cifar10.describe_dataset(data_dir), data_dir)
    for split, count, (images, labels) in (("train", train_count, arrays[:2]), ("val", val_count, arrays[2:])):
        for label in range(10):
            class_directory = output_directory / split / str(label)
            class_directory.mkdir(parents=True, exist_ok=True)
            for index, image in enumerate(images[labels == label][: count // 10]):
                Image.fromarray(image).save(class_directory / f"{index}.png")


if __name__ == "__main__":
    write_images(Settings().data_dir, Settings().data_dir / "images")
