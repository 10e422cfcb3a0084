# The simulator's seven events. From this, barectf 3.0.1 generates the simulator's metadata.
--- !<tag:barectf.org,2020/3/config>
trace:
  type:
    $include: [stdint.yaml, stdmisc.yaml]
    native-byte-order: little-endian
    clock-types:
      default: {$c-type: uint64_t, origin-is-unix-epoch: false}
    data-stream-types:
      default:
        $is-default: true
        $default-clock-type-name: default
        event-record-types:
          backpressure_trace_entry:
            payload-field-type:
              class: structure
              members:
                - cycle: uint64
                - tile_index: uint32
                - back_pressure: uint32
                - link: uint8
          debug_counters_wavelet:
            payload-field-type:
              class: structure
              members:
                - PE_x: uint32
                - PE_y: uint32
                - color: uint32
                - count_w: uint64
                - count_t: uint64
                - count_s: uint64
          hwm_dispatch_trace_entry:
            payload-field-type:
              class: structure
              members:
                - cycle: uint64
                - tile_index: uint32
                - uid: uint32
                - inst_bin: uint32
                - num_data: uint32
                - context: uint32
                - inst_ptr: uint16
                - task_color: uint8
                - ut_id: uint8
                - term_op: int8
                - name: string
          hwm_pipe_trace_entry:
            payload-field-type:
              class: structure
              members:
                - cycle: uint64
                - tile_index: uint32
                - uid: uint32
                - data: uint32
                - dest: uint32
                - src0: uint32
                - src1: uint32
                - src2: uint32
                - stage: uint8
                - imm: uint8
                - cflag: uint8
                - xcptn: uint8
                - simdi: uint8
          switch_pos_trace_entry:
            payload-field-type:
              class: structure
              members:
                - cycle: uint64
                - tile_index: uint32
                - color: uint8
                - input_pos: uint8
                - input_mask: uint8
                - output_pos: uint8
                - output_mask: uint8
          wavelet_entry:
            payload-field-type:
              class: structure
              members:
                - PE_x: uint16
                - PE_y: uint16
                - color: uint16
                - ctrlbit: int8
                - half_wavelet: int8
                - timestamp: uint64
                - wvlt_cnt: uint16
                - wvlt_idx: uint16
                - wvlt_data: uint16
                - event_type: uint16
          wavelet_trace_entry:
            payload-field-type:
              class: structure
              members:
                - cycle: uint64
                - ident: uint64
                - tile_index: uint32
                - index: uint16
                - data: uint16
                - fields: uint32
