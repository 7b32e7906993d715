"""The names of the custom operators that edged handles."""

EDGETPU_OP = "edgetpu-custom-op"
SSD_POSTPROCESS_OP = "TFLite_Detection_PostProcess"
