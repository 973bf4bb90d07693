// Sets one page from the JSON in `sys.inputs.page`, and reports where each block went.
// A block that does not fit whole is left out, so a label never runs past its box.
#let spec = json(bytes(sys.inputs.page))
#let (width, height, margin, gap) = (spec.width, spec.height, spec.margin, spec.gap).map(points => points * 1pt)
#set page(width: width, height: height, margin: 0pt)
#set text(font: spec.fonts, size: spec.font_size * 1pt, lang: spec.language, hyphenate: false, overhang: false)
#set text(top-edge: "ascender", bottom-edge: "descender", cjk-latin-spacing: none)
#set par(justify: spec.justify, leading: spec.leading * 1em)
#show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")

#let spans(parts) = parts.map(part => if part.is_maths { box(eval("$" + part.text + "$")) } else { part.text }).join()

#let grid-of(item) = {
  set text(size: 0.9em)
  set par(justify: false)
  table(
    columns: item.num_columns,
    align: (x, _) => horizon + if x == 0 { left } else { center },
    inset: (x: 5pt, y: 2.5pt),
    stroke: if item.is_ruled { 0.5pt } else { (_, y) => if y < 2 { (top: 0.6pt) } },
    fill: (_, y) => if y == 0 and item.is_shaded { luma(225) },
    ..item.cells.map(cell => table.cell(rowspan: cell.rowspan, colspan: cell.colspan, cell.text)),
    table.hline(stroke: 0.6pt),
  )
}

#let chart(item) = box(
  stroke: (left: 0.6pt, bottom: 0.6pt),
  inset: (x: 6pt),
  stack(dir: ltr, spacing: 5pt, ..item.bars.map(bar => align(bottom, rect(width: 12pt, height: bar * 1pt, fill: luma(110))))),
)

#let drawn(item) = {
  if item.type == "table" { return grid-of(item) }
  if item.type == "image" { return chart(item) }
  if item.type == "equation" { return eval("$ " + item.maths + " $") }
  set par(justify: false) if item.type != "text"
  text(size: item.scale * 1em, weight: if item.type == "title" { "bold" } else { "regular" }, spans(item.spans))
}

// Returns the blocks of a group, each with its size, or none if one is too wide.
#let measured(group, room) = {
  let blocks = group.map(item => {
    let body = drawn(item)
    let is-rigid = item.type in ("table", "image", "equation")
    let own-width = if is-rigid { measure(body).width } else { room }
    body = block(width: own-width, body)
    (number: item.number, body: body, width: own-width, height: measure(body).height)
  })
  if blocks.all(one => one.width <= room) { blocks }
}

#let put(one, x, y) = {
  place(dx: x, dy: y, one.body)
  [#metadata((number: one.number, box: (x, y, x + one.width, y + one.height).map(side => side.pt()))) <placed>]
}

#context {
  let full = width - 2 * margin
  let top = margin
  for item in spec.headers_and_footers {
    let size = measure(drawn(item))
    let x = margin + (full - size.width) * item.across
    let y = if item.is_at_top { margin - size.height - 1.5 * gap } else { height - margin + 1.5 * gap }
    put((number: item.number, body: drawn(item), ..size), x, y)
  }
  for group in spec.across_columns {
    let blocks = measured(group, full)
    for one in if blocks == none { () } else { blocks } {
      put(one, margin + (full - one.width) / 2, top)
      top += one.height + gap
    }
  }
  let gutter = 2 * gap
  let room = (full - gutter * (spec.num_columns - 1)) / spec.num_columns
  let (column, y) = (0, top)
  for group in spec.groups {
    let blocks = measured(group, room)
    if blocks == none { continue }
    let needed = blocks.map(one => one.height + gap).sum() - gap
    if y + needed > height - margin {
      if top + needed > height - margin or column + 1 == spec.num_columns { continue }
      (column, y) = (column + 1, top)
    }
    for one in blocks {
      put(one, margin + column * (room + gutter) + (room - one.width) / 2, y)
      y += one.height + gap
    }
  }
}
