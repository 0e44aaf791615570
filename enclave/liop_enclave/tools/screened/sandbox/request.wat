;; One request in two calls from the host, because its calls are slow beside a small script.

;; Hands the allocator one free stretch, in which an array can grow without moving. Otherwise the
;; copies that growth leaves behind fill the heap. Then gives the address of $size bytes, or zero.
(func (export "make_room") (param $heap i32) (param $size i32) (result i32)
  (if (local.get $heap)
    (then (call $qjs_free (call $qjs_alloc (local.get $heap)) (local.get $heap))))
  (call $qjs_alloc (local.get $size)))

;; Calls $function on the text at $at, which it frees. Gives the address of the text that comes
;; back, whose size qjs_last_len then gives, or zero if memory ran out.
(func (export "answer") (param $function i32) (param $at i32) (param $size i32) (result i32)
  (local $text i32) (local $slots i32)
  (local.set $text (call $new_string (local.get $at) (local.get $size)))
  (call $qjs_free (local.get $at) (local.get $size))
  (local.set $slots (call $qjs_alloc (i32.const 8)))  ;; the argument and the result
  (block $failed
    (br_if $failed (i32.or (i32.eqz (local.get $text)) (i32.eqz (local.get $slots))))
    (i32.store (local.get $slots) (local.get $text))
    (br_if $failed (call $call_function (local.get $function) (local.get $function)
      (local.get $slots) (i32.const 1) (i32.add (local.get $slots) (i32.const 4))))
    (br_if $failed (call $get_string (i32.load offset=4 (local.get $slots))))
    (return (call $qjs_last_ptr)))
  (i32.const 0))
