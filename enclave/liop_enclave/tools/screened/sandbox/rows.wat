;; The loops over every row of a table that is loading, for which the interpreter is too slow.
;; They run inside the sandbox, before any analyst's code. Each takes the host's handle of an
;; array that prelude.js made, and works on the pinned engine's own structures, at these offsets:
;;
;;   handle   0 the object; 8 the context
;;   object   5 flags, of which bit 0 is "extensible"; 16 its shape; 20 its properties' values;
;;            and in a dense array, 36 its elements and 40 their number
;;   shape    0 how many objects have it; 28 its room for properties; 32 their number; from 48,
;;            eight bytes for each, in which bit 26 is "configurable" and bit 27 is "writable"
;;   context  16 the runtime
;;   runtime  24 the bytes in use; 116 how many bytes start the garbage collector
;;
;; A value is eight bytes, with a tag in the upper four. Tag 0 is an integer, 2 is null and 6 is a
;; failure. With tags -9 to -1, of which the last is an object, the lower four are the address of
;; a count of references. A value whose tag is outside -9 to 7 is a float.

;; Takes [values, labels]. If there are labels, each integer becomes its label. NaN, and an
;; integer with no label, become null. A whole float becomes an integer, which is faster.
(func (export "finish_column") (param $handle i32)
  (local $parts i32) (local $at i32) (local $left i32) (local $labels i32) (local $tag i32)
  (local $value i64) (local $float f64) (local $whole i32)
  (local.set $parts (i32.load offset=36 (i32.load (local.get $handle))))
  (local.set $at (i32.load offset=36 (i32.load (local.get $parts))))
  (local.set $left (i32.load offset=40 (i32.load (local.get $parts))))
  (local.set $labels (i32.load offset=8 (local.get $parts)))  ;; zero for null
  (loop $rows
    (if (i32.eqz (local.get $left)) (then return))
    (local.set $value (i64.load (local.get $at)))
    (local.set $tag (i32.load offset=4 (local.get $at)))
    (if (local.get $labels)
      (then
        (local.set $whole (i32.wrap_i64 (local.get $value)))
        (local.set $value (i64.const 0x2_00000000))
        (if (i32.and (i32.eqz (local.get $tag))
                     (i32.lt_u (local.get $whole) (i32.load offset=40 (local.get $labels))))
          (then (local.set $value (call $JS_DupValue
            (i32.load offset=8 (local.get $handle))
            (i64.load (i32.add (i32.load offset=36 (local.get $labels))
                               (i32.shl (local.get $whole) (i32.const 3)))))))))
      (else (if (i32.gt_u (i32.add (local.get $tag) (i32.const 9)) (i32.const 16)) (then
        (local.set $float
          (f64.reinterpret_i64 (i64.add (local.get $value) (i64.const 0x7FF8000A_00000000))))
        (local.set $whole (i32.trunc_sat_f64_s (local.get $float)))
        (if (f64.eq (local.get $float) (f64.convert_i32_s (local.get $whole)))
          (then (local.set $value (i64.extend_i32_u (local.get $whole)))))
        (if (f64.ne (local.get $float) (local.get $float))
          (then (local.set $value (i64.const 0x2_00000000))))))))
    (i64.store (local.get $at) (local.get $value))
    (local.set $at (i32.add (local.get $at) (i32.const 8)))
    (local.set $left (i32.sub (local.get $left) (i32.const 1)))
    (br $rows)))

;; Takes [records, model, ...columns], where `records` holds a zero for each row. Each zero becomes
;; an object that cannot be extended, with the model's shape and that row's values.
(func (export "make_records") (param $handle i32)
  (local $context i32) (local $runtime i32) (local $parts i32) (local $records i32)
  (local $shape i32) (local $end i32) (local $row i32) (local $field i32) (local $column i32)
  (local $value i64) (local $record i32) (local $values i32)
  (local.set $context (i32.load offset=8 (local.get $handle)))
  (local.set $runtime (i32.load offset=16 (local.get $context)))
  (local.set $parts (i32.load offset=36 (i32.load (local.get $handle))))
  (local.set $records (i32.load (local.get $parts)))
  (local.set $shape (i32.load offset=16 (i32.load offset=8 (local.get $parts))))
  (i32.store offset=116 (local.get $runtime) (i32.const -1))  ;; none of this is garbage
  ;; $row, $end and $field count in bytes.
  (local.set $end (i32.shl (i32.load offset=40 (local.get $records)) (i32.const 3)))

  ;; The objects lie together, apart from their values. A script writes to the count of each object
  ;; that it reads, and every page that it writes to is copied.
  (loop $objects (if (i32.lt_u (local.get $row) (local.get $end)) (then
    (i32.store (local.get $shape) (i32.add (i32.load (local.get $shape)) (i32.const 1)))
    (local.set $value (call $JS_NewObjectFromShape
      (local.get $context) (local.get $shape) (i32.const 1) (i32.const 0)))  ;; of the plain class
    (if (i64.eq (local.get $value) (i64.const 0x6_00000000)) (then unreachable))  ;; out of memory
    (local.set $record (i32.wrap_i64 (local.get $value)))
    (call $js_free (local.get $context) (i32.load offset=20 (local.get $record)))
    (i32.store8 offset=5 (local.get $record)
      (i32.and (i32.load8_u offset=5 (local.get $record)) (i32.const 0xFE)))
    (i64.store (i32.add (i32.load offset=36 (local.get $records)) (local.get $row))
      (local.get $value))
    (local.set $row (i32.add (local.get $row) (i32.const 8)))
    (br $objects))))

  (local.set $row (i32.const 0))
  (loop $rows (if (i32.lt_u (local.get $row) (local.get $end)) (then
    (local.set $values (call $js_malloc
      (local.get $context) (i32.shl (i32.load offset=28 (local.get $shape)) (i32.const 3))))
    (if (i32.eqz (local.get $values)) (then unreachable))
    (local.set $record (i32.load (i32.add (i32.load offset=36 (local.get $records)) (local.get $row))))
    (i32.store offset=20 (local.get $record) (local.get $values))
    (local.set $field (i32.shl (i32.load offset=32 (local.get $shape)) (i32.const 3)))
    (loop $fields (if (local.get $field) (then
      (local.set $field (i32.sub (local.get $field) (i32.const 8)))
      (local.set $column (i32.load offset=16 (i32.add (local.get $parts) (local.get $field))))
      (if (i32.ne (i32.shl (i32.load offset=40 (local.get $column)) (i32.const 3)) (local.get $end))
        (then unreachable))
      (i64.store (i32.add (local.get $values) (local.get $field))
        (call $JS_DupValue (local.get $context)
          (i64.load (i32.add (i32.load offset=36 (local.get $column)) (local.get $row)))))
      (br $fields))))
    (local.set $row (i32.add (local.get $row) (i32.const 8)))
    (br $rows))))

  ;; As the collector leaves it: the next collection comes when memory has grown by half.
  (i32.store offset=116 (local.get $runtime) (i32.trunc_sat_f64_u
    (f64.mul (f64.convert_i32_u (i32.load offset=24 (local.get $runtime))) (f64.const 1.5)))))

;; Takes an array that is no longer dense, and does to its properties what Object.freeze does.
(func (export "make_read_only") (param $handle i32)
  (local $shape i32) (local $at i32)
  (local.set $shape (i32.load offset=16 (i32.load (local.get $handle))))
  (if (i32.ne (i32.load (local.get $shape)) (i32.const 1)) (then unreachable))
  (local.set $at
    (i32.add (local.get $shape) (i32.shl (i32.load offset=32 (local.get $shape)) (i32.const 3))))
  (loop $properties (if (i32.gt_u (local.get $at) (local.get $shape)) (then
    (local.set $at (i32.sub (local.get $at) (i32.const 8)))
    (i32.store offset=48 (local.get $at)
      (i32.and (i32.load offset=48 (local.get $at)) (i32.const 0xF3FFFFFF)))
    (br $properties)))))
