# YOLO11.
name: yolo11
task: object detection
size: 640
resize: letterbox
pad: 114
mean: 0
std: 255
networks:
  - names: [yolov11l, yolov11m, yolov11n, yolov11s, yolov11x]
  - names: [yolov11n_pose, yolov11s_pose, yolov11m_pose, yolov11l_pose, yolov11x_pose]
    task: pose estimation
    zoo: false
  - names: [yolov11n_seg, yolov11s_seg, yolov11m_seg, yolov11l_seg, yolov11x_seg]
    task: instance segmentation
    zoo: false
