/** Modal dialogs. */

import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";

interface DialogProps {
  title: string;
  wide?: boolean;
  onClose: () => void;
  children: ReactNode;
}

/**
 * A dialog that is open while it is mounted. The browser traps the focus, and restores it
 * afterwards.
 */
export function Dialog({ title, wide, onClose, children }: DialogProps): ReactNode {
  const ref = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    dialog?.querySelector<HTMLElement>("[data-first]")?.focus();
    return () => dialog?.close();
  }, []);
  return (
    <dialog
      ref={ref}
      className={wide ? "wide" : undefined}
      aria-labelledby={id}
      onClose={({ target }) => target === ref.current && !ref.current.open && onClose()}
    >
      <div className="heading">
        <h2 id={id}>{title}</h2>
        <button onClick={onClose}>Close</button>
      </div>
      {children}
    </dialog>
  );
}

interface DialogButtonProps {
  label: string;
  title?: string;
  className?: string;
  disabled?: boolean;
  wide?: boolean;
  children: (close: () => void) => ReactNode;
}

export function DialogButton({
  label,
  title,
  wide,
  children,
  ...button
}: DialogButtonProps): ReactNode {
  const [isOpen, setOpen] = useState(false);
  const close = (): void => setOpen(false);
  return (
    <>
      <button type="button" {...button} onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && (
        <Dialog title={title ?? label} wide={wide} onClose={close}>
          {children(close)}
        </Dialog>
      )}
    </>
  );
}
