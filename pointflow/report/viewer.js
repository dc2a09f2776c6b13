"use strict";
// Draws points and outlines on plain canvases. Browsers allow only a few WebGL contexts on a page,
// and remote desktops often none.

const BACKGROUND = 0xff201812; // as ImageData holds it: alpha, blue, green, red
const ARRAYS = { uint8: Uint8Array, int16: Int16Array, float32: Float32Array };
const HINT = "Drag to turn · Shift-drag to move · click, then scroll to zoom · double-click to reset";

// Strings become text nodes, so a name is never read as HTML.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unpack({ type, data }) {
  const text = atob(data), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[type](bytes.buffer);
}

function legend(entries, ...more) {
  const swatch = ([name, colour]) => element("span", {}, element("i", { style: `background:${colour}` }), name);
  return element("div", { className: "legend" }, ...entries.map(swatch), ...more);
}

function panelRow(panels, canvases) {
  const figure = ({ caption }, i) =>
    element("figure", {}, ...(caption ? [element("figcaption", {}, caption)] : []), canvases[i]);
  return element("div", { className: "panels" }, ...panels.map(figure));
}

function fitToScreen(canvas) {
  const ratio = Math.min(devicePixelRatio, 2);
  canvas.width = Math.max(1, canvas.clientWidth * ratio);
  canvas.height = Math.max(1, canvas.clientHeight * ratio);
  return ratio;
}

// `project` takes an outline's ends and the offset of one, and gives its pixel.
function drawOutlines(canvas, outlines, axes, project, ratio) {
  const pen = canvas.getContext("2d");
  Object.assign(pen, { lineWidth: 1.6 * ratio, font: `${11 * ratio}px sans-serif`, textBaseline: "top" });
  const labels = [], high = 14 * ratio;
  for (const { ends, colour, text } of outlines) {
    let top = [0, Infinity];
    pen.beginPath();
    for (let i = 0; i < ends.length; i += axes) {
      const pixel = project(ends, i);
      i % (2 * axes) ? pen.lineTo(...pixel) : pen.moveTo(...pixel);
      if (pixel[1] < top[1]) top = pixel;
    }
    pen.strokeStyle = colour;
    pen.stroke();
    const wide = pen.measureText(text).width + 6 * ratio;
    const x = Math.max(0, Math.min(top[0], canvas.width - wide)), y = Math.max(0, top[1] - high);
    const covers = (other) => x < other.x + other.wide && other.x < x + wide && Math.abs(y - other.y) < high;
    const visible = top[0] > -wide && top[0] < canvas.width && top[1] < canvas.height;
    if (text && visible && !labels.some(covers)) labels.push({ x, y, wide, text, colour });
  }
  for (const { x, y, wide, text, colour } of labels) {
    pen.fillStyle = colour;
    pen.fillRect(x, y, wide, high);
    pen.fillStyle = "#10151c";
    pen.fillText(text, x + 3 * ratio, y + 2 * ratio);
  }
}

const unpackOutlines = (panel) => panel.outlines.map((each) => ({ ...each, ends: unpack(each.ends) }));

function pictureRow({ image, panels }) {
  const canvases = panels.map(() => element("canvas")), picture = element("img", { src: image });
  const draw = () => canvases.forEach((canvas, i) => {
    const ratio = fitToScreen(canvas), zoom = canvas.width / picture.width;
    canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
    drawOutlines(canvas, unpackOutlines(panels[i]), 2, (ends, at) => [ends[at] * zoom, ends[at + 1] * zoom], ratio);
  });
  picture.onload = () => {
    for (const canvas of canvases) canvas.style.aspectRatio = picture.width / picture.height;
    new ResizeObserver(draw).observe(canvases[0]);
  };
  return panelRow(panels, canvases);
}

// Panels of one cloud, which turn together. The cloud has z up and a radius of about 1.
class Viewer {
  constructor({ xyz, step, panels, solid }) {
    this.dot = solid ? 5.5 : 2.4; // a surface's points overlap, so that nothing shows through
    this.xyz = Float32Array.from(unpack(xyz), (value) => value * step);
    this.count = this.xyz.length / 3;
    this.outlines = panels.map(unpackOutlines);
    this.colours = panels.map((panel) => this.coloursOf(panel.paint));
    this.canvases = panels.map(() => element("canvas", { className: "turnable", tabIndex: 0 }));
    this.element = panelRow(panels, this.canvases);
    this.canvases.forEach((canvas) => this.listen(canvas));
    new ResizeObserver(() => this.draw()).observe(this.canvases[0]);
    this.reset();
  }

  reset() {
    // A scan reads best from above, and one sparse shape from the side.
    this.eye = { yaw: 0.5, pitch: this.count > 5000 ? 0.8 : 0.35, zoom: 1, across: 0, up: 0 };
    this.redraw();
  }

  // Red, green and blue of each point. With no paint, higher points are lighter.
  coloursOf(paint) {
    const values = paint && unpack(paint.values);
    if (paint && !paint.palette) return values;
    const palette = paint?.palette.map((hex) => [1, 3, 5].map((at) => parseInt(hex.substr(at, 2), 16)));
    const colours = new Uint8ClampedArray(3 * this.count);
    for (let i = 0; i < this.count; i++) {
      const grey = 130 + 90 * this.xyz[3 * i + 2];
      colours.set(paint ? palette[values[i]] : [grey, grey + 8, grey + 20], 3 * i);
    }
    return colours;
  }

  repaint(paint) {
    this.colours.fill(this.coloursOf(paint));
    this.redraw();
  }

  listen(canvas) {
    let last = null;
    canvas.onpointerdown = (event) => { canvas.setPointerCapture(event.pointerId); last = event; };
    canvas.onlostpointercapture = () => { last = null; };
    canvas.onpointermove = (event) => {
      if (!last) return;
      const right = event.clientX - last.clientX, down = event.clientY - last.clientY;
      event.shiftKey || event.buttons > 1 ? this.move(right, down) : this.turn(right, down);
      last = event;
    };
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.ondblclick = () => this.reset();
    // Only with the focus, or the view would catch a page that scrolls past it.
    canvas.onwheel = (event) => {
      if (document.activeElement !== canvas && !event.ctrlKey) return;
      event.preventDefault();
      this.magnify(event.deltaY < 0 ? 1.15 : 1 / 1.15);
    };
    const keys = {
      ArrowLeft: () => this.turn(-15, 0), ArrowRight: () => this.turn(15, 0),
      ArrowUp: () => this.turn(0, -15), ArrowDown: () => this.turn(0, 15),
      "+": () => this.magnify(1.3), "-": () => this.magnify(1 / 1.3),
    };
    canvas.onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey) return;
      event.preventDefault();
      keys[event.key]();
    };
  }

  turn(right, down) {
    this.eye.yaw += right / 120;
    this.eye.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, this.eye.pitch + down / 120));
    this.redraw();
  }

  move(right, down) {
    const perPixel = this.canvases[0].width / this.canvases[0].clientWidth / this.scale();
    this.eye.across += right * perPixel;
    this.eye.up -= down * perPixel;
    this.redraw();
  }

  magnify(factor) {
    this.eye.zoom *= factor;
    this.redraw();
  }

  scale() {
    const { width, height } = this.canvases[0];
    return Math.min(0.5 * width, 0.52 * height) * this.eye.zoom;
  }

  redraw() {
    this.pending ||= requestAnimationFrame(() => { this.pending = 0; this.draw(); });
  }

  // Each of the three rows takes x, y, z and 1: to a pixel's column, to its row, and to depth.
  projection() {
    const { yaw, pitch, across, up } = this.eye, { width, height } = this.canvases[0], k = this.scale();
    const cy = Math.cos(yaw), sy = Math.sin(yaw), cp = Math.cos(pitch), sp = Math.sin(pitch);
    const rows = [
      [k * cy, -k * sy, 0, width / 2 + k * across],
      [-k * sy * sp, -k * cy * sp, -k * cp, height / 2 - k * up],
      [k * sy * cp, k * cy * cp, -k * sp, 0],
    ];
    return rows.map(([a, b, c, d]) => (xyz, at) => a * xyz[at] + b * xyz[at + 1] + c * xyz[at + 2] + d);
  }

  // The nearest point in each pixel, or -1, and how brightly it is lit.
  rasterise(size, [column, row, depth]) {
    const { width, height } = this.canvases[0];
    const nearest = new Int32Array(width * height).fill(-1), depths = new Float32Array(width * height).fill(Infinity);
    for (let point = 0; point < this.count; point++) {
      const left = Math.round(column(this.xyz, 3 * point) - size / 2), top = Math.round(row(this.xyz, 3 * point) - size / 2);
      if (left < 0 || top < 0 || left + size > width || top + size > height) continue;
      const away = depth(this.xyz, 3 * point);
      for (let y = top; y < top + size; y++) {
        for (let pixel = y * width + left, end = pixel + size; pixel < end; pixel++) {
          if (away < depths[pixel]) { depths[pixel] = away; nearest[pixel] = point; }
        }
      }
    }
    // A pixel darkens behind its neighbours, which shows shape without normals.
    const light = new Float32Array(width * height), steps = [-1, 1, -width, width].map((step) => step * Math.ceil(size / 2));
    for (let pixel = 0; pixel < nearest.length; pixel++) {
      if (nearest[pixel] < 0) continue;
      let behind = 0;
      for (const step of steps) if (depths[pixel + step] < depths[pixel]) behind += depths[pixel] - depths[pixel + step];
      light[pixel] = 0.5 + 0.5 * Math.exp(-behind / (14 * size));
    }
    return { nearest, light };
  }

  draw() {
    const [ratio] = this.canvases.map(fitToScreen), { width, height } = this.canvases[0];
    const size = Math.round(Math.max(ratio, Math.min(7 * ratio, this.dot * this.scale() / Math.sqrt(this.count))));
    const projection = this.projection(), [column, row] = projection;
    const { nearest, light } = this.rasterise(size, projection);
    this.canvases.forEach((canvas, panel) => {
      const image = new ImageData(width, height), colours = this.colours[panel];
      new Uint32Array(image.data.buffer).fill(BACKGROUND);
      for (let pixel = 0; pixel < nearest.length; pixel++) {
        if (nearest[pixel] < 0) continue;
        for (let band = 0; band < 3; band++) image.data[4 * pixel + band] = colours[3 * nearest[pixel] + band] * light[pixel];
      }
      canvas.getContext("2d").putImageData(image, 0, 0);
      drawOutlines(canvas, this.outlines[panel], 3, (ends, at) => [column(ends, at), row(ends, at)], ratio);
    });
  }
}
