"""Identifiers of the graph optimizations."""

from enum import StrEnum


class PassId(StrEnum):
    """One optimization. The value is the text that `edged inspect` lists under `rewrites`."""

    DECODE_FROM_HEAD = "decoded from the head"
    CONVERT_INPUT_TO_NHWC = "input taken as NHWC"
    FOLD_FLOAT16_WEIGHTS = "half floats unpacked"
    REMOVE_DOUBLE_NEGATION = "double negations dropped"
    CONVERT_FOCUS_TO_CONVOLUTION = "stem made a convolution"
    SINK_TRANSPOSES = "transposes dropped"
    FOLD_CHANNEL_PERMUTATIONS = "channel shuffles folded into weights"
    RESIZE_BY_POOLING = "bilinear resizing by pooling"
    CONVERT_GROUPED_TO_DEPTHWISE = "grouped convolutions made depthwise"
    DEQUANTIZE_DEPTHWISE_WEIGHTS = "depthwise weights unpacked"
    REBUILD_ATTENTION = "attention rebuilt"
    CONVOLVE_BEFORE_UPSAMPLING = "convolutions moved before upsampling"
    UPSAMPLE_BY_DEPTH_TO_SPACE = "upsampling by depth-to-space"
    MAKE_SLICES_DYNAMIC = "slices freed of sizes"
    ENABLE_DYNAMIC_SHAPE = "runs at any shape"
    DEFER_BOX_BRANCHES = "boxes computed only where a class passes"
    DEFER_CLASS_BRANCHES = "classes computed only where a gate passes"
